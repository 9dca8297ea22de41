"""Which folder is offered to which job, on the MODEL of a setup."""

import shutil

import pytest
from support.model_setup import Job

VOCABULARY = Job("Vocabulary", "size=1", salted=True)
TRAINING = Job("Train", "NORM, rate=1", alias="x")
ON_VOCABULARY = Job("Train", "rate=1", (VOCABULARY,), alias="x")


def search(*inputs, name="score", value="beam=1"):
    return Job("Search", value, inputs, output=name)


def upgrade(model, *jobs, to=3, by_stock=False, **trouble):
    """Run the jobs, and change the library. Returns their old ids."""
    (model.stock if by_stock else model.start)(*jobs, **trouble)
    ids = model.graph(jobs)[1]
    model.library = to
    model.begun.clear()
    return ids


def offered(model, *jobs, **how):
    """The folders on offer, of which there are none if the start passes."""
    must_stop = model.start(*jobs, **{"runs": False, **how}).must_stop
    assert must_stop == bool(model.offers())
    return sorted(model.offers().values())


@pytest.mark.parametrize("by_stock", [False, True])
def test_only_the_earliest_moved_job_is_offered_and_read(model, by_stock):
    jobs = ON_VOCABULARY, search(ON_VOCABULARY)
    old = upgrade(model, *jobs, by_stock=by_stock)
    outcome = model.start(*jobs)
    assert "on offer for 1 job, with 2 later jobs waiting." in outcome.text
    assert ("library 1 -> 3" in outcome.text) != by_stock
    assert ("no record of other software" in outcome.text) == by_stock
    assert list(model.offers().values()) == [old[VOCABULARY]] == list(model.opened)
    assert model.keep_all(*jobs) == 1
    assert model.begun == []


def test_the_manager_never_pins_and_each_job_that_moves_for_itself_stops_it(model):
    chain = [TRAINING]
    for number in range(3):
        chain.append(Job("Step", "NORM", (chain[-1],), alias=str(number)))
    upgrade(model, *chain)
    for count in range(4):
        assert model.start(*chain).must_stop
        assert len(model.listing()["pins"]) == count
        model.hashes("--keep", *model.accept())
    assert model.start(*chain).text == "4 jobs, none has moved"
    assert model.begun == []


def test_an_edit_is_quiet_and_opens_no_folder_also_after_an_upgrade(model):
    upgrade(model, TRAINING)
    model.keep_all(TRAINING)
    model.opened.clear()
    assert model.start(TRAINING._replace(value="NORM, rate=2")) == (False, "")
    assert model.opened == set()


def test_a_harmless_change_is_told_once(model):
    upgrade(model, TRAINING, to=2)
    assert model.start(TRAINING) == (False, "1 job, none has moved (library 1 -> 2)")
    assert model.start(TRAINING) == (False, "")


@pytest.mark.parametrize("names", [{"alias": "x"}, {"output": "x"}, {"report": "x"}, {}])
def test_a_job_that_has_passed_and_not_run_yet_has_not_moved(model, names):
    first, edited = (Job("Train", f"rate={rate}", **names) for rate in (1, 2))
    model.start(first, search(first))
    model.start(edited, search(edited), runs=False)
    model.library = 2
    assert offered(model, edited, search(edited)) == []
    again = edited._replace(value="rate=3")
    assert offered(model, again, search(again)) == []


def test_a_new_experiment_beside_old_strays_is_quiet(model):
    for commit in "ab":
        model.stock(search(Job("Clone", commit), name="old"))
    assert offered(model, search(Job("Clone", "c"), name="new"), config="new") == []


def test_a_training_that_is_commented_in_later_finds_its_checkpoints(model):
    other = Job("Train", "other", alias="y")
    old = upgrade(model, TRAINING, other, cut_off="Train")
    assert not model.start(other).must_stop
    outcome = model.start(TRAINING, other)
    assert f"old folder: {old[TRAINING]} (last checkpoint epoch.001.pt)" in outcome.text
    assert "library 1 -> 3" in outcome.text


def test_a_rollback_is_a_change_like_any_other(model):
    model.library = 3
    old = upgrade(model, TRAINING, to=1)
    assert offered(model, TRAINING) == [old[TRAINING]]


def test_a_second_upgrade_pins_from_the_recipes_id(model):
    old = upgrade(model, TRAINING)
    model.keep_all(TRAINING)
    model.library = 5
    model.keep_all(TRAINING)
    assert [pin["old"] for pin in model.listing()["pins"]] == [old[TRAINING]] * 2


def test_a_lost_pin_is_a_change_of_software(model):
    old = upgrade(model, TRAINING)
    model.keep_all(TRAINING)
    (model.folder / "pinned_hashes.txt").unlink()
    assert "pinned_hashes.txt has lost 1 pin" in model.start(TRAINING).text
    assert offered(model, TRAINING) == [old[TRAINING]]


@pytest.mark.parametrize("by_stock", [False, True])
def test_the_folder_with_the_newest_result_is_offered_and_the_others_are_listed(model, by_stock):
    first, second = (TRAINING._replace(value=f"NORM, rate={n}", output="x") for n in (1, 2))
    earlier = upgrade(model, first, to=1, by_stock=by_stock)[first]
    later = upgrade(model, second, by_stock=by_stock, cut_off="Train")[second]
    model.stock(second, fails="Train")
    text = model.start(second).text
    assert f"old folder: {later}" in text
    assert "present folder: no output yet" in text
    assert f"OLD_FOLDER`: {earlier} (finished)" in text
    assert "leaves" not in text


def test_a_name_that_has_gone_back_to_an_earlier_folder_offers_that(model):
    old = upgrade(model, TRAINING, to=1, by_stock=True)
    model.stock(TRAINING._replace(value="NORM, rate=2"))
    upgrade(model, TRAINING, by_stock=True)
    assert offered(model, TRAINING._replace(value="NORM, rate=3")) == [old[TRAINING]]


def test_an_earlier_folder_of_the_name_wins_only_with_equal_arguments(model):
    first, second = (Job("Train", f"rate={n}", alias="x", salted=True) for n in (1, 2))
    old = {**upgrade(model, first, to=1), **upgrade(model, second)}
    assert offered(model, first) == [old[first]]
    assert offered(model, first._replace(value="rate=3")) == [old[second]]
    model.hashes("--renew")
    assert offered(model, first._replace(value="rate=3")) == []


def test_a_result_wins_over_a_folder_with_equal_arguments_and_none(model):
    job = TRAINING._replace(salted=True)
    model.library = 3
    old = upgrade(model, job, to=2, by_stock=True)
    model.stock(job, fails="Train")
    model.library = 1
    assert offered(model, job) == [old[job]]


def test_a_folder_with_no_result_is_offered_but_its_inputs_are_not(model):
    old = upgrade(model, TRAINING, fails="Train")
    assert offered(model, TRAINING) == [old[TRAINING]]
    later = ON_VOCABULARY._replace(alias="y")
    upgrade(model, later, to=1, fails="Train")
    model.stock(VOCABULARY)
    assert offered(model, later) == []


@pytest.mark.parametrize("alias", ["x", ""])
@pytest.mark.parametrize("has_passed", [False, True])
def test_an_input_that_a_stock_manager_has_made_again_does_not_hide_the_move(
    model, alias, has_passed
):
    vocabulary = VOCABULARY._replace(output="vocabulary")
    training = Job("Train", "rate=1", (vocabulary,), alias=alias, output="x" * has_passed)
    old = upgrade(model, training, by_stock=True, cut_off="" if has_passed else "Train")
    model.stock(vocabulary, training, fails="Train")
    if has_passed:
        assert not model.start(vocabulary).must_stop
    assert offered(model, training) == [old[vocabulary]]
    model.begun.clear()
    assert model.keep_all(training) == 1
    assert model.begun == []


def test_where_both_lines_hold_work_the_stop_says_what_each_answer_leaves_unused(model):
    other = Job("Train", "other", (VOCABULARY,), alias="y")
    old = upgrade(model, ON_VOCABULARY, search(ON_VOCABULARY), by_stock=True)
    model.stock(other)
    model.stock(ON_VOCABULARY, fails="Train")
    new = model.graph([other])[1]
    text = model.start(ON_VOCABULARY).text
    assert f"--keep leaves 2 results unused: {new[VOCABULARY]}, {new[other]}\n" in text
    unused = ", ".join(old[it] for it in (VOCABULARY, search(ON_VOCABULARY), ON_VOCABULARY))
    assert f"--renew leaves 3 results unused: {unused}\n" in text


def test_after_one_line_is_kept_its_own_folders_are_offered_and_not_the_newer_ones(model):
    first = ON_VOCABULARY._replace(value="NORM")
    second = first._replace(value="NORM, other", alias="y")
    old = upgrade(model, first, second, by_stock=True)
    model.stock(second)
    model.begun.clear()
    assert model.keep_all(first, second) == 2
    assert model.id_of(second) == old[second]
    assert model.begun == []


def test_a_job_is_never_offered_a_folder_that_was_made_from_other_inputs(model):
    upgrade(model, ON_VOCABULARY)
    model.start(ON_VOCABULARY)
    model.hashes("--renew")
    assert model.start(ON_VOCABULARY).text == "2 jobs, of which 2 will run under a new hash"
    assert model.begun == [VOCABULARY, ON_VOCABULARY]


def test_a_job_after_an_offer_waits_for_its_turn(model):
    old = upgrade(model, ON_VOCABULARY, to=2, by_stock=True)
    other = Job("Train", "NORM", (VOCABULARY,), alias="y")
    upgrade(model, other, by_stock=True)
    assert offered(model, ON_VOCABULARY, other) == [old[VOCABULARY]]


def test_renewing_one_job_leaves_its_folder_to_another_configs_job(model):
    old = upgrade(model, ON_VOCABULARY)
    edited = ON_VOCABULARY._replace(inputs=(VOCABULARY._replace(value="size=2"),), alias="y")
    model.library = 1
    model.start(ON_VOCABULARY._replace(alias="y"))
    model.library = 3
    assert offered(model, edited, config="edited") == [old[VOCABULARY]]
    model.hashes("--renew")
    model.start(edited, config="edited")
    assert offered(model, ON_VOCABULARY) == [old[VOCABULARY]]


def test_a_later_jobs_old_input_is_not_offered_where_the_inputs_own_name_has_left_it(model):
    first, second = (Job("Train", f"rate={rate}", alias="x") for rate in (1, 2))
    model.stock(search(first))
    assert offered(model, second, runs=True) == [model.id_of(first)]
    model.hashes("--renew")
    upgrade(model, second, to=2)
    assert offered(model, search(second)) == []


def test_one_folder_goes_to_one_job_and_equal_arguments_win(model):
    jobs = [Job("Train", f"n={n}", alias=name, salted=True) for n, name in ((1, "b"), (2, "a"))]
    old = upgrade(model, jobs[0], to=1, by_stock=True)
    (model.folder / "alias/a").symlink_to(model.work / old[jobs[0]])  # both had one hash
    model.library = 2
    model.start(*jobs)
    assert model.offers() == {"b": old[jobs[0]]}
    model.hashes("--keep")
    assert not model.start(*jobs).must_stop
    assert model.begun == [jobs[1]]


@pytest.mark.parametrize("count", [2, 12])
@pytest.mark.parametrize("named_by", ["a later job", "a report", "the memory"])
def test_jobs_with_no_name_of_their_own_each_find_their_folder(model, count, named_by):
    report = "report" * (named_by == "a report")
    twins = [Job("Train", f"NORM, a={n % 3}, b={n // 3}", report=report) for n in range(count)]
    jobs = twins if report else [search(*twins)]
    cut_off = "Train" * (named_by == "the memory")
    old = upgrade(model, *jobs, by_stock=named_by == "a later job", cut_off=cut_off)
    model.start(*jobs)
    assert model.offers() == {model.id_of(job): old[job] for job in twins}
    model.hashes("--renew")
    assert not model.start(*jobs).must_stop


def test_among_many_jobs_with_no_name_an_edited_one_gets_the_nearest_folder(model):
    twins = [Job("Train", f"NORM, a={n}, b={n}, c={n}") for n in range(12)]
    old = upgrade(model, search(*twins))
    edited = twins[0]._replace(value="NORM, a=0, b=0, c=99")
    model.start(search(edited, *twins[1:]))
    assert model.offers()[model.id_of(edited)] == old[twins[0]]


def test_with_no_name_at_all_only_equal_arguments_count(model):
    equal, differs = Job("Train", "rate=1", salted=True), Job("Train", "NORM")
    old = upgrade(model, equal, differs, by_stock=True)
    assert offered(model, equal, differs) == [old[equal]]
    model.hashes("--renew")
    assert offered(model, equal, differs) == []


def test_a_renamed_experiment_is_found_by_its_arguments(model):
    job = Job("Train", "rate=1", alias="x", salted=True)
    old = upgrade(model, job)
    assert offered(model, job._replace(alias="y")) == [old[job]]


def test_an_alias_in_a_subfolder_finds_its_own_folder_among_those_of_the_same_alias(model):
    jobs = [Job("Train", f"NORM, {it}", alias="train", subfolder=it) for it in "ab"]
    old = upgrade(model, *jobs, by_stock=True)
    model.stock(*jobs, fails="Train")
    new = Job("Train", "NORM, c", alias="train", subfolder="c")
    assert offered(model, new, config="new") == []
    model.start(*jobs)
    assert model.offers() == {"a/train": old[jobs[0]], "b/train": old[jobs[1]]}


@pytest.mark.parametrize(
    "before, after, by_stock, shown",
    [
        (1, 2, False, ["__sis_version__ = 1", "__sis_version__ = 2"]),
        (1, None, False, ["__sis_version__ = 1", "__sis_version__ = None"]),
        (None, 1, False, ["__sis_version__ = None, or not recorded", "__sis_version__ = 1"]),
        (1, 1, True, ["__sis_version__ = None, or not recorded", "__sis_version__ = 1"]),
        (1, 1, False, []),
    ],
)
def test_the_version_of_the_class_is_part_of_the_difference(model, before, after, by_stock, shown):
    job = Job("Score", alias="x", salted=True, version=before)
    upgrade(model, job, by_stock=by_stock)
    model.start(job._replace(version=after))
    assert [it[side] for it in model.listing()["values"] for side in ("old", "new")] == shown
    assert ("Pinned" in model.hashes("--keep").output) == (not shown)


def test_a_version_that_was_accepted_is_shown_again_when_the_pins_are_reviewed(model):
    job = Job("Score", alias="x", salted=True, version=2)
    upgrade(model, job._replace(version=None))
    model.keep_all(job)
    (model.folder / "pinned_hashes.txt").unlink()
    assert "-> __sis_version__ = 2" in model.start(job).text


@pytest.mark.parametrize("by_stock", [False, True])
def test_a_new_version_of_a_job_with_no_name_is_an_edit(model, by_stock):
    job = Job("Score", salted=True, version=1)
    old = upgrade(model, job, by_stock=by_stock)
    assert offered(model, job) == [old[job]]
    model.hashes("--renew")
    model.start(job)
    assert offered(model, job._replace(version=2)) == []


def test_a_known_other_version_is_no_equal_job(model):
    upgrade(model, Job("Score", salted=True, version=1))
    assert offered(model, Job("Score", salted=True, version=2)) == []


@pytest.mark.parametrize("ending", ["..cleanup", ".broken", ".cleared.0001", "_old", "-1"])
def test_a_folder_that_was_moved_aside_is_no_old_hash(model, ending):
    job = TRAINING._replace(salted=True)
    folder = model.work / upgrade(model, job, to=2, by_stock=True)[job]
    (model.folder / "alias/x").unlink()
    (model.folder / "alias/x").symlink_to(folder.rename(f"{folder}{ending}"))
    assert offered(model, job) == []


def test_a_folder_that_is_gone_is_offered_for_the_jobs_after_it_and_is_never_equal(model):
    old = upgrade(model, ON_VOCABULARY)
    shutil.rmtree(model.work / old[VOCABULARY])
    text = model.start(ON_VOCABULARY).text
    assert f"{old[VOCABULARY]} (no folder)" in text
    assert len(model.listing()["values"]) == 2
    assert model.hashes("--keep").code == 1
    assert model.keep_all(ON_VOCABULARY) == 1
    assert model.begun == []


def test_a_folder_that_is_gone_is_not_offered_after_a_renewed_job(model):
    first = Job("Corpus", "NORM", alias="corpus")
    training = Job("Train", "", (Job("Features", "", (first,)),), alias="x")
    old = upgrade(model, training)
    shutil.rmtree(model.work / old[training.inputs[0]])
    assert offered(model, training) == [old[first]]
    model.hashes("--renew")
    assert offered(model, training) == []


def test_a_name_that_leads_to_another_class_or_to_a_job_of_the_graph_is_no_move(model):
    upgrade(model, Job("Train", "1", alias="x"), by_stock=True)
    assert offered(model, Job("Other", "1", alias="x"), config="one") == []
    upgrade(model, Job("Train", "2", alias="y"), by_stock=True)
    assert offered(model, Job("Train", "3", alias="y"), Job("Train", "2"), config="two") == []


def test_a_folder_that_is_gone_is_offered_also_where_its_job_has_an_input(model):
    training = TRAINING._replace(alias="", inputs=(Job("Corpus"),))
    old = upgrade(model, search(training))[training]
    shutil.rmtree(model.work / old)
    assert offered(model, search(training)) == [old]


def test_an_input_that_was_moved_aside_is_not_offered_even_if_a_later_folder_names_it(model):
    training = TRAINING._replace(alias="")
    ids = upgrade(model, search(training), by_stock=True)
    old, info = ids[training], model.work / ids[search(training)] / "info"
    (model.work / old).rename(model.work / f"{old}.broken")
    info.write_text(info.read_text().replace(old, f"{old}.broken"))
    assert offered(model, search(training)) == []


def test_a_version_that_was_accepted_for_a_stock_folder_is_shown_again_too(model):
    upgrade(model, TRAINING, by_stock=True)
    mended = TRAINING._replace(version=2)
    model.keep_all(mended)
    (model.folder / "pinned_hashes.txt").unlink()
    assert "__sis_version__ = 2" in model.start(mended).text


def test_a_folder_that_one_job_has_declined_is_offered_to_another_of_the_graph(model):
    old = upgrade(model, TRAINING._replace(output="y"))[TRAINING._replace(output="y")]
    jobs = TRAINING, Job("Train", "NORM, rate=2", output="y")
    assert offered(model, *jobs) == [old]
    model.hashes("--renew")
    model.start(*jobs)
    assert model.offers() == {"y": old}


def test_a_declined_folder_that_another_job_has_got_does_not_hide_its_later_jobs(model):
    jobs = TRAINING, search(Job("Train", "other"), value="NORM")
    ids = upgrade(model, *jobs)
    model.keep_all(TRAINING)
    memory = model.store.memory()
    memory.decline(model.id_of(TRAINING, is_stock=True), {ids[jobs[1].inputs[0]]})
    model.store.save_memory(memory)
    assert offered(model, *jobs) == [ids[jobs[1]]]


def test_an_input_with_an_alias_and_another_value_is_offered_after_a_stock_manager(model):
    vocabulary = Job("Vocabulary", "NORM", alias="words")
    training = ON_VOCABULARY._replace(inputs=(vocabulary,))
    ids = upgrade(model, training, by_stock=True)
    model.stock(training, fails="Train")
    assert offered(model, training) == [ids[vocabulary]]


def test_an_output_finds_its_folder_though_the_jobs_alias_has_passed_a_start(model):
    other, training = Job("Train", "other", alias="x"), Job("Train", "NORM", output="y")
    old = upgrade(model, other, training)[training]
    assert offered(model, other) == []
    assert offered(model, training._replace(alias="x")) == [old]


def test_after_a_renewed_input_a_folder_that_was_made_from_the_new_one_is_offered(model):
    training = ON_VOCABULARY._replace(value="NORM")
    other = Job("Train", "other", (VOCABULARY,), alias="y")
    first = upgrade(model, other, to=2, by_stock=True)
    second = upgrade(model, training, by_stock=True)
    assert offered(model, training, other) == [first[VOCABULARY]]
    model.hashes("--renew")
    assert offered(model, training, other) == [second[training]]


def test_a_remade_input_is_offered_though_another_job_stems_from_an_earlier_one(model):
    first, second = (Job("Vocabulary", f"NORM, {size}", alias="words") for size in (1, 2))
    earlier, later = (Job("Train", name, (second,), alias=name) for name in "ab")
    model.stock(earlier._replace(inputs=(first,)))
    ids = upgrade(model, later, by_stock=True)
    model.stock(earlier, later, fails="Train")
    assert offered(model, earlier, later) == [ids[second]]


@pytest.mark.parametrize("answer", ["--keep", "--renew"])
def test_a_stock_folder_is_offered_after_another_job_of_its_version_has_passed(model, answer):
    first, second = (Job("Score", name, salted=True, version=1) for name in "ab")
    ids = upgrade(model, first, second, by_stock=True)
    model.start(first)
    model.hashes(answer, *(model.accept() if answer == "--keep" else []))
    assert not model.start(first).must_stop
    assert offered(model, second) == [ids[second]]


def test_a_job_that_goes_back_to_its_earlier_version_finds_its_folder(model):
    job = Job("Score", salted=True, version=1)
    ids = upgrade(model, job)
    assert not model.start(job._replace(version=2)).must_stop
    assert offered(model, job) == [ids[job]]


def test_a_newer_folder_that_was_moved_aside_does_not_hide_an_older_one(model):
    ids = upgrade(model, TRAINING, to=1, by_stock=True)
    edited = TRAINING._replace(value="NORM, rate=2")
    folder = model.work / upgrade(model, edited, by_stock=True)[edited]
    (model.folder / "alias/x").unlink()
    (model.folder / "alias/x").symlink_to(folder.rename(f"{folder}.broken"))
    assert offered(model, edited) == [ids[TRAINING]]


def test_a_newer_folder_far_down_the_other_line_does_not_hide_that_of_the_kept_line(model):
    features = Job("Features", "", (Job("Corpus", "", (VOCABULARY,)),))
    first, second = (Job("Train", f"NORM, {name}", (features,), alias=name) for name in "ab")
    ids = upgrade(model, first, second, by_stock=True)
    model.stock(second)
    assert model.keep_all(first, second) == 2
    assert model.id_of(second) == ids[second]


def test_a_report_remembers_only_its_latest_job(model):
    for rate in (1, 2, 3):
        job = Job("Train", f"NORM, rate={rate}", report="report")
        ids = upgrade(model, job, to=1)
    model.library = 3
    model.start(job)
    assert [it["candidates"] for it in model.listing()["moved"]] == [[ids[job]]]


@pytest.mark.parametrize("inputs", [(), (Job("Corpus"),)])
def test_a_folder_without_its_info_is_offered_and_is_never_equal(model, inputs):
    job = Job("Train", "", inputs, alias="x", salted=True)
    folder = upgrade(model, job)[job]
    (model.work / folder / "info").unlink()
    assert offered(model, job) == [folder]
    assert "Left 1 job" in model.hashes("--keep").output


def test_a_folder_whose_info_names_its_own_output_as_an_input_is_offered(model):
    folder = upgrade(model, TRAINING)[TRAINING]
    with (model.work / folder / "info").open("a") as info:
        info.write(f"\nINPUT: {model.work / folder}/output/models\n")
    assert offered(model, TRAINING) == [folder]


def test_a_cut_off_job_with_no_name_is_found_by_the_alias_of_a_later_one(model):
    training = TRAINING._replace(alias="")
    later = Job("Search", "", (training,), alias="later")
    ids = upgrade(model, later, cut_off="Train")
    assert offered(model, later) == [ids[training]]


def test_the_all_clear_counts_a_job_that_has_moved_and_not_one_that_is_new(model):
    first, second = (Job("Train", f"rate={rate}", alias="x") for rate in (1, 2))
    model.start(search(first))
    upgrade(model, second, to=2)
    text = model.start(search(second), Job("Corpus", alias="new")).text
    assert text == "3 jobs, of which 1 will run under a new hash (library 1 -> 2)"

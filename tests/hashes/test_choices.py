"""`hashes`, `--keep` and `--renew`, on the MODEL of a setup."""

import fcntl
import re
import shlex
import shutil

import pytest
from support import failed, passed
from support.model_setup import Job

EQUAL = Job("Train", "equal", alias="equal", salted=True)
HARMLESS = Job("Train", "NORM, NORM, harmless", alias="harmless")
EDITED = Job("Train", "NORM, rate=1", alias="edited")
SCORE = Job("Search", "", (Job("Average", "", (EDITED,)),), output="score")
BEFORE = [EQUAL, HARMLESS, EDITED, SCORE]
_EDITED_NOW = EDITED._replace(value="NORM, rate=2")
NOW = [EQUAL, HARMLESS, _EDITED_NOW, SCORE._replace(inputs=(Job("Average", "", (_EDITED_NOW,)),))]


@pytest.fixture
def stopped(model):
    """A stop with three offers. `old` has their folders by name, and `ids` the differences."""
    model.start(*BEFORE)
    model.old = {job.alias: model.id_of(job) for job in BEFORE[:3]}
    model.library = 3
    model.text = model.start(*NOW).text
    model.bias, model.rate = (value["id"] for value in model.listing()["values"])
    return model


def pinned(model):
    return sorted(pin["name"] for pin in model.listing()["pins"])


def commands_in(text):
    return [shlex.split(line) for line in re.findall(r"returnn-dist-compat hashes (.*)", text)]


def test_before_any_manager_has_looked_it_says_so(model):
    for words in ([], ["--keep"], ["--renew"]):
        output = passed(model.hashes(*words)).output
        assert "No manager has looked" in output
        assert "No moved job" not in output
    assert list(model.work.iterdir()) == []
    model.start(EQUAL)
    assert model.hashes().output.startswith("No moved job is waiting for a choice.\n0 pins")


def test_the_same_change_is_shown_once_with_its_count_and_the_same_id_at_each_start(stopped):
    values = stopped.listing()["values"]
    assert values == [
        {"id": stopped.bias, "old": "''", "new": "', bias=True'", "count": 3},
        {"id": stopped.rate, "old": "'rate=1'", "new": "'rate=2'", "count": 1},
    ]
    assert f"{stopped.bias}  '' -> ', bias=True'  (in 3 places of 2 jobs)" in stopped.text
    assert "value, after 'Norm(8' (2 times)" in stopped.text
    assert f"differs by: {stopped.bias}, {stopped.rate}\n" in stopped.text
    assert stopped.start(*NOW).text == stopped.text
    assert stopped.text in stopped.hashes().output


def test_a_stop_shows_each_offer_and_each_difference(stopped):
    text = re.sub(r"own/Train\.\w+", "ID", stopped.text)
    assert text.splitlines()[:16] == [
        "Hashes have moved. An old folder is on offer for 3 jobs, with 2 later jobs waiting.",
        "The last change of software: library 1 -> 3.",
        "    edited (ID)",
        "        old folder: ID (finished)",
        f"        differs by: {stopped.bias}, {stopped.rate}",
        "    equal (ID)",
        "        old folder: ID (finished)",
        "        the arguments are equal",
        "    harmless (ID)",
        "        old folder: ID (finished)",
        f"        differs by: {stopped.bias}",
        "What differs:",
        f"    {stopped.bias}  '' -> ', bias=True'  (in 3 places of 2 jobs)",
        "        value, after 'Norm(8' (2 times)",
        "        value, after 'Norm(8, bias=True), Norm(8'",
        f"    {stopped.rate}  'rate=1' -> 'rate=2'  (in 1 place of 1 job)",
    ]


def test_json_keeps_its_keys(stopped):
    listing = stopped.listing()
    assert (listing["changes"], listing["pins"]) == (["library 1 -> 3"], [])
    assert listing["moved"][0] == {
        "new": stopped.id_of(EQUAL),
        "old": stopped.old["equal"],
        "name": "equal",
        "candidates": [stopped.old["equal"]],
        "earliest": True,
        "differences": [],
        "configs": ["main"],
    }
    assert "value, after 'Norm(8, bias=True),': 'rate=1' -> 'rate=2'" in str(listing["moved"][2])


def test_keep_takes_only_the_offers_all_of_whose_differences_are_accepted(stopped):
    failed(stopped.hashes("--keep"), "Pinned 1 job", "Left 2 jobs")
    assert pinned(stopped) == ["equal"]
    failed(stopped.hashes("--keep", "--accept", stopped.rate), "Left 2 jobs")
    result = failed(
        stopped.hashes("--keep", "--accept", stopped.bias), "Pinned 1 job", "Left 1 job"
    )
    assert pinned(stopped) == ["equal", "harmless"]
    assert "Next" not in result.output
    takes_the_rest, _ = commands_in(result.output)
    assert "Next: start the manager." in passed(stopped.hashes(*takes_the_rest)).output
    assert {pin["name"]: pin["old"] for pin in stopped.listing()["pins"]} == stopped.old


def test_the_stop_prints_the_three_commands(stopped):
    accepted = ["--accept", stopped.bias, "--accept", stopped.rate]
    assert commands_in(stopped.text) == [["--keep"], ["--keep", *accepted], ["--renew"]]
    assert "keeps 1 job with equal arguments" in stopped.text


def test_ids_work_as_people_type_them(stopped):
    passed(stopped.hashes("--keep", f"--accept={stopped.bias.upper()}, {stopped.rate} "))
    assert len(pinned(stopped)) == 3


@pytest.mark.parametrize("name", ["edited", "score", "output/score"])
def test_a_name_narrows_the_choice_and_never_widens_it(stopped, name):
    failed(stopped.hashes("--keep", name), "Left 1 job")
    failed(stopped.hashes("--keep", name, "--accept", stopped.bias), "Left 1 job")
    assert pinned(stopped) == []
    passed(stopped.hashes("--keep", name, *stopped.accept()))
    assert pinned(stopped) == ["edited"]


@pytest.mark.parametrize("form", ["alias/equal/", "./work/{}", "{}", "/elsewhere/work/{}/"])
def test_a_job_is_named_by_its_link_or_by_either_folder(stopped, form):
    passed(stopped.hashes("--keep", form.format(stopped.old["equal"])))
    passed(stopped.hashes("--keep", "equal"))  # once more does no harm
    assert pinned(stopped) == ["equal"]
    assert "Took back 1 pin" in stopped.hashes("--renew", form.format(stopped.old["equal"])).output
    assert pinned(stopped) == []


def test_two_old_folders_in_a_row_are_two_names(stopped):
    folders = [stopped.old[name].partition("/")[2] for name in ("equal", "harmless")]
    passed(stopped.hashes("--keep", *folders, "--accept", stopped.bias))
    assert pinned(stopped) == ["equal", "harmless"]


@pytest.mark.parametrize(
    "words, problem",
    [
        (["--keep", "equal", "typo"], "'typo'"),
        (["--renew", "equal", "typo"], "'typo'"),
        (["--keep", "--accept", "12345678"], "'12345678'"),
        (["--renew", "--accept", "12345678"], "--accept goes with --keep"),
        (["equal"], "A NAME goes with"),
        (["--renew", "score"], "First keep or renew 'edited'"),
        (["--keep", "equal", "Train.123456789012"], "There is no folder"),
        (["--keep", "equal", "Train.123456789012.broken"], "moved aside"),
    ],
)
def test_a_bad_choice_changes_nothing(stopped, words, problem):
    before = stopped.listing()
    assert failed(stopped.hashes(*words), problem).code == 2
    assert stopped.listing() == before


def test_some_are_renewed_and_others_kept(stopped):
    assert "Declined the old folders of 1 job" in passed(stopped.hashes("--renew", "edited")).output
    assert "for 2 jobs.\n" in stopped.hashes().output
    stopped.begun.clear()
    assert stopped.keep_all(*NOW) == 1
    assert [job.kind for job in stopped.begun] == ["Train", "Average", "Search"]


def test_several_jobs_are_renewed_by_name(stopped):
    passed(stopped.hashes("--renew", "edited", "equal"))
    assert list(stopped.offers()) == ["harmless"]


def test_a_pin_that_is_taken_back_lets_the_job_run_without_a_stop(stopped):
    stopped.keep_all(*NOW)
    file = stopped.folder / "pinned_hashes.txt"
    file.write_text(file.read_text() + "# my note\n")
    passed(stopped.hashes("--renew", "equal", "equal"))
    assert pinned(stopped) == ["edited", "harmless"]
    assert "# my note\n" in file.read_text()
    stopped.begun.clear()
    assert stopped.start(*NOW) == (False, "")
    assert stopped.begun == [EQUAL]


def test_a_pin_that_is_taken_back_before_the_next_start_is_not_offered_again(stopped):
    stopped.hashes("--keep")
    stopped.hashes("--renew", "equal")
    stopped.start(*NOW)
    assert sorted(stopped.offers()) == ["edited", "harmless"]


def test_a_bare_command_answers_only_the_manager_that_has_stopped_last(model):
    other = EQUAL._replace(value="other", alias="other")
    model.start(EQUAL, other)
    model.library = 2
    model.start(other, config="forgotten")
    model.start(EQUAL)
    output = passed(model.hashes("--keep")).output
    passed(model.hashes("--renew"))
    passed(model.hashes("--keep"))
    assert (pinned(model), list(model.offers())) == (["equal"], ["other"])
    assert "The manager of forgotten waits" in output
    passed(model.hashes(*commands_in(output)[0]))
    assert pinned(model) == ["equal", "other"]


def test_two_stops_cannot_give_one_folder_to_two_jobs(model):
    model.start(EQUAL)
    model.library = 2
    rival = EQUAL._replace(value="rival")
    model.start(rival, config="rival")
    model.start(EQUAL)
    names = [model.id_of(EQUAL), model.id_of(rival)]
    failed(model.hashes("--keep", *names, *model.accept()), "cannot go to both")
    passed(model.hashes("--keep"))
    assert model.offers() == {}
    assert not model.start(rival, config="rival").must_stop


def the_folder_is_gone(model):
    shutil.rmtree(model.work / model.old["equal"])


def a_stock_manager_has_finished_the_job(model):
    model.stock(EQUAL)


def another_graph_uses_the_folder(model):
    memory = model.store.memory()
    memory.seen.add(model.old["equal"])
    model.store.save_memory(memory)


def a_pin_has_gone(model):
    model.hashes("--keep", "harmless", "--accept", model.bias)
    (model.folder / "pinned_hashes.txt").unlink()


@pytest.mark.parametrize(
    "event",
    [
        the_folder_is_gone,
        a_stock_manager_has_finished_the_job,
        another_graph_uses_the_folder,
        a_pin_has_gone,
    ],
)
def test_an_offer_that_has_gone_stale_settles_nothing(stopped, event):
    event(stopped)
    assert "Out of date" in stopped.hashes().output
    assert "No moved job" not in stopped.hashes().output
    assert "Pinned" not in stopped.hashes("--keep").output
    assert "equal" not in stopped.hashes("--renew").output


@pytest.mark.parametrize("library", [1, 5])
def test_a_change_of_software_ends_the_stops_of_all_configs(stopped, library):
    stopped.library = library
    assert stopped.start(HARMLESS, config="other").must_stop == (library == 5)
    assert list(stopped.offers()) == ["harmless"] * (library == 5)


def test_a_manager_that_has_loaded_before_a_pin_was_written_stops(stopped, monkeypatch):
    loaded = stopped._load(NOW)
    stopped.hashes("--keep", *stopped.accept())
    monkeypatch.setattr(stopped, "_load", lambda _: loaded)
    assert stopped.start(*NOW) == (
        True,
        "pinned_hashes.txt has gained a pin since this manager began. Start it again.",
    )


@pytest.fixture
def two_folders(model):
    """The alias has led to `first`, and then to another folder."""
    model.stock(EDITED)
    model.first = model.id_of(EDITED)
    model.stock(_EDITED_NOW)
    model.library = 3
    return model


def test_another_folder_can_be_chosen_and_its_difference_has_to_be_accepted_too(two_folders):
    model = two_folders
    model.start(_EDITED_NOW)
    result = model.hashes("--keep", "edited", f"work/{model.first}", *model.accept())
    failed(result, "'rate=1' -> 'rate=2'")
    assert model.offers() == {"edited": model.first}
    model.start(_EDITED_NOW)
    assert (model.offers(), pinned(model)) == ({"edited": model.first}, [])
    assert model.keep_all(_EDITED_NOW) == 1
    assert model.id_of(_EDITED_NOW) == model.first
    assert model.store.memory().chosen == {}


def test_choosing_a_folder_leaves_the_other_offers_as_they_are(two_folders):
    model = two_folders
    model.library = 1
    model.stock(EQUAL)
    model.library = 3
    model.start(_EDITED_NOW, EQUAL)
    before = model.offers()
    failed(model.hashes("--keep", "edited", model.first), "Left 1 job")
    assert model.offers() == {**before, "edited": model.first}
    assert pinned(model) == []


def test_a_chosen_folder_that_is_gone_by_the_next_start_is_refused(two_folders):
    model = two_folders
    model.start(_EDITED_NOW)
    model.hashes("--keep", "edited", model.first)
    shutil.rmtree(model.work / model.first)
    assert f"cannot have the folder {model.first}" in model.start(_EDITED_NOW).text
    assert model.offers() == {}


def test_the_folder_of_another_job_of_the_graph_cannot_be_chosen(model):
    jobs = EQUAL, Job("Train", "other", alias="other")
    model.start(*jobs)
    passed(model.hashes("--keep", "equal", model.id_of(jobs[1])))
    assert "cannot have the folder" in model.start(*jobs).text
    assert model.offers() == {}


def test_an_offer_does_not_replace_a_pin_that_was_written_since(two_folders):
    model = two_folders
    model.start(_EDITED_NOW)
    line = f"{model.id_of(_EDITED_NOW)} -> {model.first}\n"
    (model.folder / "pinned_hashes.txt").write_text(line)
    assert not model.start(_EDITED_NOW, config="other").must_stop
    assert model.offers() == {}


def test_a_chosen_folder_undoes_a_renew(two_folders):
    model = two_folders
    model.start(_EDITED_NOW)
    model.hashes("--renew")
    model.start(_EDITED_NOW)
    assert "The manager will show" in passed(model.hashes("--keep", "edited", model.first)).output
    assert pinned(model) == []
    assert model.keep_all(_EDITED_NOW) == 1
    assert model.id_of(_EDITED_NOW) == model.first


def test_choosing_the_recipes_own_folder_removes_the_pin(two_folders):
    model = two_folders
    model.stock(_EDITED_NOW, cut_off="Train")
    model.keep_all(_EDITED_NOW)
    passed(model.hashes("--keep", "edited", model.id_of(_EDITED_NOW, is_stock=True)))
    assert model.keep_all(_EDITED_NOW) == 1
    assert pinned(model) == []


def test_a_chosen_folder_with_other_inputs_first_offers_those_and_is_refused_without_them(model):
    job = Job("Train", "", (Job("Vocabulary", "NORM"),), output="x")
    model.stock(job, cut_off="Train")  # no link leads to it
    old = model.graph([job])[1]
    model.library = 3
    assert not model.start(job, runs=False).must_stop
    passed(model.hashes("--keep", "x", old[job]))
    assert "cannot have" not in model.start(job).text
    assert list(model.offers().values()) == [old[job.inputs[0]]]
    model.hashes("--renew")
    outcome = model.start(job)
    assert outcome.must_stop
    assert f"cannot have the folder {old[job]}" in outcome.text
    assert not model.start(job).must_stop


def test_of_two_equal_inputs_the_user_is_asked_once_and_of_an_unequal_one_again(model):
    vocabulary = Job("Vocabulary", "size=1", salted=True)
    trainings = [Job("Train", name, (vocabulary,), alias=name) for name in "abc"]
    model.stock(trainings[0])
    model.library = 2
    model.stock(trainings[1])
    model.stock(trainings[2]._replace(inputs=(vocabulary._replace(value="size=0"),)))
    model.library = 5
    model.start(*trainings)
    assert len(model.listing()["moved"][0]["candidates"]) == 3
    passed(model.hashes("--keep"))
    assert "'size=0' -> 'size=1'" in model.start(*trainings).text
    passed(model.hashes("--renew"))
    assert not model.start(*trainings).must_stop
    assert len(model.listing()["pins"]) == 1


@pytest.mark.parametrize("damage", ["", "[]", '{"seen": 1}'])
def test_damaged_files_of_ours_make_the_next_start_compare_more(stopped, damage):
    for file in stopped.work.glob(".dist_compat/hashes/*/*.json"):
        file.write_text(damage)
    assert "No manager has looked" in passed(stopped.hashes("--keep")).output
    stopped.start(*NOW)
    assert stopped.offers() == stopped.old


@pytest.fixture
def nameless_first(model):
    """A stop whose first offer has no name. `spare` is a folder that it has not compared."""
    model.jobs = Job("Train", "nameless", salted=True), EQUAL._replace(output="model")
    model.stock(*model.jobs, Job("Train", "spare"))
    model.spare = model.id_of(Job("Train", "spare"))
    model.library = 2
    model.start(*model.jobs)
    return model


@pytest.mark.parametrize("name", ["equal", "model"])
def test_a_name_does_not_reach_an_offer_that_has_none(nameless_first, name):
    assert "Pinned 1 job" in passed(nameless_first.hashes("--keep", name)).output
    assert pinned(nameless_first) == ["equal"]


@pytest.mark.parametrize("name", ["equal", "model", "its id"])
def test_a_chosen_folder_that_was_not_compared_pins_nothing_until_it_is_shown(nameless_first, name):
    model = nameless_first
    name = model.id_of(EQUAL) if name == "its id" else name
    assert "The manager will show" in passed(model.hashes("--keep", name, model.spare)).output
    assert list(model.offers()) == [model.id_of(model.jobs[0])]
    assert "'spare' -> 'equal'" in model.start(*model.jobs).text
    assert (model.offers()["equal"], pinned(model)) == (model.spare, [])


def test_a_folder_can_be_chosen_by_a_jobs_id_without_a_stop(model):
    *jobs, spare = (Job("Train", name) for name in ("a", "b", "c", "spare"))
    model.start(*jobs, spare)
    for job in jobs:
        passed(model.hashes("--keep", model.id_of(job), model.id_of(spare)))
        model.start(*jobs)
        assert model.offers() == {model.id_of(job): model.id_of(spare)}
        passed(model.hashes("--renew"))


def test_a_choice_of_the_folder_that_a_job_has_anyway_is_forgotten(model):
    model.start(EQUAL)
    passed(model.hashes("--keep", "equal", model.id_of(EQUAL)))
    assert not model.start(EQUAL).must_stop
    assert not model.start(EQUAL._replace(value="edited")).must_stop


def test_a_later_job_can_be_named_by_its_id_after_another_name(stopped):
    passed(stopped.hashes("--keep", "equal", stopped.id_of(NOW[3]), *stopped.accept()))
    assert pinned(stopped) == ["edited", "equal"]


@pytest.mark.parametrize("name", ["equal", "model", "output/model", "its new id"])
@pytest.mark.parametrize("has_passed", [False, True])
def test_a_pin_is_taken_back_by_any_name_of_its_job(nameless_first, name, has_passed):
    model = nameless_first
    model.hashes("--keep")
    shutil.rmtree(model.folder / "alias")
    if has_passed:
        model.start(*model.jobs, runs=False)
        shutil.rmtree(model.folder / "output")
    name = model.id_of(EQUAL, is_stock=True) if name == "its new id" else name
    assert "Took back 1 pin" in passed(model.hashes("--renew", name, name)).output
    assert pinned(model) == [None]


@pytest.mark.parametrize("answer", [0, 1])
def test_the_commands_for_an_earlier_stop_leave_the_newest_alone(model, answer):
    other = HARMLESS._replace(value="NORM", alias="other")
    model.start(HARMLESS, other)
    model.library = 3
    model.start(other, config="forgotten")
    model.start(HARMLESS)
    passed(model.hashes(*commands_in(model.hashes().output)[2 + answer]))
    assert list(model.offers()) == ["harmless"]


def test_a_manager_that_passes_leaves_the_stop_of_another(stopped):
    assert not stopped.start(Job("Corpus", alias="new"), config="other").must_stop
    assert stopped.offers() == stopped.old


def test_a_stop_that_cannot_be_saved_still_stops_and_says_what_to_mend(model):
    model.stock(EQUAL)
    (model.work / ".dist_compat").touch()
    model.library = 2
    outcome = model.start(EQUAL)
    assert outcome.must_stop
    assert "First mend this" in outcome.text


def test_the_lock_keeps_out_another_manager_or_command(model):
    with model.store.locked():
        (lock,) = model.work.glob(".dist_compat/hashes/*/memory.lock")
        with lock.open("ab") as other, pytest.raises(BlockingIOError):
            fcntl.flock(other, fcntl.LOCK_EX | fcntl.LOCK_NB)

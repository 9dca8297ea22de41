"""The manager's stop, from end to end: on the STAND-IN Sisyphus, which CI has, and on real ones."""

import gzip
import json
import os
import pickle
import platform
import shutil
import subprocess

import pytest
from support import PACKAGE, STOCK, failed, passed
from support.graphs import on, stops, stops_until_all_is_kept, upgraded
from support.job_folders import Trap
from support.managers import IN_SETTINGS
from support.releases import FOURTH, earlier_release

from returnn_dist_compat.sisyphus.hashes.store import Store

PINS = "pinned_hashes.txt"
BIAS = "'' -> ', bias=True'"
PLACE = "value.options['encoder']['norm'][0], after 'LayerNorm(8'"
TWO = "experiment('a'); experiment('b')"


def save_trap(job, *call):
    (job / "job.save").write_bytes(gzip.compress(pickle.dumps(Trap(*call))))


@on("stand-in", "2023", "March 2024", "today")
def test_a_whole_stop_keep_and_renew(setup):
    before = upgraded(setup, TWO)
    for starts in (True, False):
        texts = "layer_library 1.0 -> 2.0", "for 2 jobs, with 2 later jobs", "a training"
        stops(setup, *texts, BIAS, PLACE, starts=starts)
    failed(setup.hashes("--keep"), BIAS)
    assert not (setup.folder / PINS).exists()

    assert "Pinned 2 jobs" in passed(setup.keep_all()).output
    assert sorted(pin["name"] for pin in setup.pins()) == ["a training", "b training"]
    (line,) = passed(setup.manager()).ours
    assert "4 jobs, none has moved" in line
    for env in ({}, STOCK):
        assert passed(setup.manager(env=env)).ours == []
        assert setup.state() == before

    assert "Took back 1 pin" in passed(setup.hashes("--renew", "a training")).output
    passed(setup.manager())
    assert setup.folder_of("b search") in before[1]
    assert setup.folder_of("a search") not in before[1]

    (setup.folder / PINS).unlink()
    stops(setup, "has lost 1 pin", "b training")


def test_a_second_upgrade_keeps_the_same_folder(setup):
    before = upgraded(setup, "named('a', Step(NORM))")
    assert stops_until_all_is_kept(setup) == 1
    setup.install("3.0")
    assert stops_until_all_is_kept(setup) == 1
    assert setup.state() == before
    setup.install("2.0")  # whose pin is still there
    assert stops_until_all_is_kept(setup) == 0
    assert setup.state() == before


def test_stock_runs_it_all_again(setup):
    upgraded(setup, "experiment('a')", by_stock=True)
    assert passed(setup.stock()).ours == []
    assert len(setup.jobs()) == 4


CASES = {
    "a report": "tk.register_report('report', {'words': Step([Step(NORM).out]).out})",
    "a report with a file": "tk.register_report('r', [tk.Path('/'), Step([Step(NORM).out]).out])",
    "one argument": "named('text', OfOneText(NORM))",
    "no name": "tk.register_report('r', [Salted(1).out])",
    "only an alias": "Step(NORM).add_alias('a'); tk.register_report('r', [Step(NORM).out])",
    "cut off, with no name": "named('later', Step([CutOff(NORM).out]))",
    "no alias": "tk.register_output('out', Step([Step(NORM).out]).out)",
    "unfinished": "named('training', Fails(Model(norm=NORM)))",
    "changes its argument": "named('later', Step([Split(dict(norm=NORM, mem=8)).out]))",
    "twins": "named('both', Step([Step([NORM, 1]).out, Step([NORM, 2]).out]))",
    "many alike": "named('all', Step([Step([NORM, n]).out for n in range(7)]))",
    "by update": "named('chooses', Chooses(1)); named('other', Step(NORM))",
}


@pytest.mark.parametrize("case", CASES)
def test_each_kind_of_job_finds_its_folder(setup, case):
    before = upgraded(setup, CASES[case], by_stock=not case.startswith(("a report", "cut off")))
    assert stops_until_all_is_kept(setup) == 1
    assert setup.state() == before


@on("stand-in", "March 2024", "today")
def test_any_value_equals_its_saved_self_and_every_edit_is_shown(setup):
    upgraded(setup, "edited_values(0)", by_stock=True, starts=False)
    setup.install("1.0")
    passed(setup.console("set_up_all()"))
    setup.install("2.0")
    stops(setup)
    assert len(setup.listing()["moved"]) == 43
    assert setup.listing()["values"] == []
    setup.configure("edited_values(1)")
    stops(setup, "hash_overwrite='v1' -> hash_overwrite='v2'", "self.mem", "_version__ = 2")
    assert len(setup.listing()["moved"]) == 43
    assert [it["name"] for it in setup.listing()["moved"] if not it["differences"]] == []


def test_a_cleaned_folder_in_a_setup_that_was_moved_still_shows_only_the_value(setup):
    upgraded(setup, "named('a', Step([Step(1).out, NORM]))", by_stock=True)
    for job in setup.jobs():
        setup.clean(job)
    setup.folder = setup.folder.rename(setup.folder.with_name("elsewhere"))
    stops(setup, BIAS, "no record")
    assert len(setup.listing()["values"]) == 1


def test_without_its_saved_job_a_folder_is_never_equal_and_shows_what_its_info_has(setup):
    upgraded(setup, "named('a', Step(NORM)); named('b', Salted(1))")
    for job in setup.jobs():
        (job / "job.save").unlink()
    stops(setup, "cannot be compared", BIAS)
    failed(setup.hashes("--keep"), "Left 2 jobs")


@pytest.mark.parametrize("trouble", ["no fork", "exit 0", "exit 9"])
def test_where_the_comparison_cannot_run_the_moved_jobs_do_not_start(setup, trouble):
    upgraded(setup, "tk.register_report('report', [Salted(1).out])", by_stock=True)
    settings = IN_SETTINGS
    if trouble == "no fork":
        settings += "import os\nos.fork = lambda: os.close(-1)\n"
    else:
        save_trap(setup.jobs()[0], os._exit, int(trouble[-1]))
    stops(setup, "the saved jobs cannot be compared", "The next start tries", settings=settings)
    failed(setup.hashes("--keep"), "Left 1 job")


def test_a_failure_of_the_check_itself_stops_the_manager_and_names_the_way_past_it(setup):
    setup.configure("named('a', Step(1)); Step(1).get_aliases = lambda: [None][1]")
    failed(setup.manager(starts=False), "cannot check whether a hash has moved", "=hash_check")


def test_jobs_that_join_the_graph_one_after_the_other_are_each_offered(setup):
    before = upgraded(setup, "named('search', Search(2))")
    assert stops_until_all_is_kept(setup) == 2
    assert setup.state() == before


def test_a_job_of_another_class_that_an_update_brings_in_is_offered(setup):
    upgraded(setup, "named('a', AddsLater(named('first', Step(1)).out))", by_stock=True)
    for name in ("first", "a"):
        shutil.rmtree(setup.folder_of(name))
    failed(setup.manager(), "An old folder is on offer for 1 job", "hashed_jobs/Salted.")
    assert len(list(setup.folder.glob("work/hashed_jobs/Salted.*"))) == 1


def test_a_chosen_folder_is_shown_though_nothing_would_run(setup):
    (old,) = upgraded(setup, "named('a', Step(NORM))")[1]
    stops(setup)
    passed(setup.hashes("--renew"))
    passed(setup.manager())
    new = setup.folder_of("a")
    passed(setup.hashes("--keep", "a", old))
    stops(setup, BIAS, "--renew leaves 1 result unused")
    passed(setup.keep_all())
    passed(setup.hashes("--keep", "a", new))  # which the recipe's own hash names
    assert stops_until_all_is_kept(setup) == 1
    assert setup.pins() == []


@on("March 2024", "today")
def test_a_job_that_an_async_config_adds_is_checked_before_it_is_submitted(setup):
    before = upgraded(setup, "main = by_await")
    stops(setup, "awaited")
    assert stops_until_all_is_kept(setup) == 1
    assert setup.jobs() == before[1]


def test_a_worker_gives_the_jobs_that_it_makes_their_pinned_hashes(setup):
    config = """
        import returnn_dist_compat
        named('first', Step([Merge.FLAT, NORM]))
    """
    upgraded(setup, config)
    assert stops_until_all_is_kept(setup) == 1
    setup.configure(config + "    named('chooses', Chooses(1))")
    passed(setup.manager(settings=""))
    assert len(setup.jobs()) == 2
    in_the_worker = (setup.folder_of("chooses") / "output/done").read_text()
    assert setup.folder / "work" / in_the_worker == setup.folder_of("first")


@pytest.mark.parametrize("order", ["fake, real = fake(), real()", "real, fake = real(), fake()"])
def test_a_fake_job_neither_hides_a_move_nor_blocks_a_pin(setup, order):
    real = "real = lambda: named('real', Salted(1)).out\n"
    upgraded(setup, real + "real()")
    setup.install("1.0")
    fake = f"fake = lambda: output_of_fake_job({setup.folder_of('real').name!r})\n"
    before = upgraded(setup, f"{real}{fake}{order}\nnamed('both', Step([fake, real]))")
    assert stops_until_all_is_kept(setup) == 1
    assert setup.state() == before


def test_a_fake_job_may_be_an_output_and_the_input_of_a_moved_job(setup):
    real = "named('real', Salted(1))\n"
    upgraded(setup, real)
    setup.install("1.0")
    fake = f"fake = output_of_fake_job({setup.folder_of('real').name!r})\n"
    uses = "tk.register_output('fake', fake); named('later', Step([fake, NORM]))\n"
    before = upgraded(setup, fake + uses + real)
    stops(setup, "on offer for 2 jobs")
    assert len(setup.listing()["values"]) == 1
    assert stops_until_all_is_kept(setup) == 1
    assert setup.state() == before


def test_a_moved_job_is_offered_whose_input_is_a_fake_job_of_a_class_not_in_the_graph(setup):
    upgraded(setup, "named('real', Salted(1))")
    setup.install("1.0")
    fake = f"output_of_fake_job({setup.folder_of('real').name!r})"
    before = upgraded(setup, f"named('later', Step([{fake}, NORM]))")
    assert stops_until_all_is_kept(setup) == 1
    assert setup.state() == before


def test_a_path_into_another_folder_is_an_input_like_any_other(setup):
    path = f"/elsewhere/work/gone/Job.{'A' * 12}/output/model"
    upgraded(setup, f"named('a', Salted(tk.Path({path!r})))", starts=False)
    setup.install("1.0")
    passed(setup.console("set_up_all()"))
    setup.install("2.0")
    stops(setup, "the arguments are equal")
    setup.configure(f"named('a', Salted(tk.Path({path.replace('else', 'any')!r})))")
    stops(setup, "anywhere")


def test_the_console_tells_of_a_stop_and_its_cleaner_spares_the_old_line(setup):
    setup.configure("named('stray', Fails(1))")
    passed(setup.manager())
    stray = setup.jobs()
    upgraded(setup, "experiment('a')")

    def unused():
        result = passed(setup.console("print_unused()"))
        return result.ours, sorted(
            setup.folder / it for it in json.loads(result.output.split("UNUSED")[-1])
        )

    assert unused() == ([], setup.jobs())
    stops(setup)
    (line,), folders = unused()
    assert "waits for your choice" in line
    assert folders == stray
    passed(setup.hashes("--renew"))
    assert unused() == ([], setup.jobs())


def test_the_cleaner_spares_each_folder_on_offer_and_a_later_one_of_a_recipe_that_has_gone(setup):
    for value in (1, 2):
        setup.install("1.0")
        upgraded(setup, f"named('a', Step([NORM, {value}]))", by_stock=True)
    later = setup.folder / f"work/gone/Search.{'A' * 12}"
    later.mkdir(parents=True)
    (later / "info").write_text(f"INPUT: {setup.folder_of('a')}/output/done\n")
    stops(setup, "OLD_FOLDER")
    assert "UNUSED []" in passed(setup.console("print_unused()")).output


def git(folder, command):
    identity = ["-c", "user.name=a", "-c", "user.email=a@localhost"]
    subprocess.run(["git", "-C", folder, *identity, *command.split()], check=True)


@pytest.mark.parametrize("place", ["a checkout", "a link to its package", "a deeper worktree"])
def test_a_pull_is_a_change_of_software_and_a_commit_is_not(setup, tmp_path, place):
    upstream, commit = tmp_path / "upstream", "commit -q --allow-empty -am change"
    (upstream / "models").mkdir(parents=True)
    (upstream / "models/__init__.py").touch()
    for command in ("init -q -b main", "add .", commit):
        git(upstream, command)
    checkout, module = setup.folder / "recipe/pulled", "pulled.models"
    if place == "a link to its package":
        checkout, module = tmp_path / "pulled", "models"
        (setup.folder / "recipe/models").symlink_to(checkout / "models")
    if place == "a deeper worktree":
        checkout, module = setup.folder / "recipe/users/pulled", "users.pulled.models"
        git(upstream, f"worktree add -q -b mine {tmp_path}/tree")
        checkout.parent.mkdir()
        (tmp_path / "tree").rename(checkout)
    else:
        subprocess.run(["git", "clone", "-q", upstream, checkout], check=True)
    setup.configure(f"import {module}; named('a', Step(1))")
    assert setup.manager(starts=False).ours == []
    for command in (commit, "checkout -q -b other", commit + " --amend"):
        git(checkout, command)
    assert setup.manager(starts=False).ours == []
    git(upstream, commit + "2")
    git(checkout, f"pull -q --no-rebase --no-edit {upstream} main")
    (line,) = setup.manager(starts=False).ours
    assert "none has moved (recipe/" in line
    git(checkout, "reflog expire --expire=now --all")
    assert setup.manager(starts=False).ours == []


DISTRIBUTIONS = {  # by the import that makes each count: its metadata, and a file that names it
    "Namesake": ("Namesake-{}.dist-info/METADATA", {}),
    "a_module": ("by.record-{}.dist-info/METADATA", {"RECORD": "a_module.py,,\n"}),
    "a_package": ("by.record_too-{}.dist-info/METADATA", {"RECORD": "a,,\na_package/a.py,,\n"}),
    "of_an_egg": ("egg-{}-py3.11.egg-info/PKG-INFO", {"top_level.txt": "of_an_egg\n"}),
    "unused": ("unused-{}.dist-info/METADATA", {"RECORD": "unused.py,,\n"}),
}


def test_each_part_of_the_software_counts_from_the_start_that_first_uses_it(setup, tmp_path):
    def install(version):
        setup.install("1.0")
        for module, (path, files) in DISTRIBUTIONS.items():
            if module == "a_package":
                (setup.libraries / module).mkdir()
            else:
                (setup.libraries / f"{module}.py").touch()
            metadata = setup.libraries / path.format(version)
            metadata.parent.mkdir()
            for name, text in {metadata.name: f"Version: {version}\n", **files}.items():
                metadata.with_name(name).write_text(text)

    setup.sisyphus = shutil.copytree(setup.sisyphus, tmp_path / "a copy of Sisyphus")
    checkouts = "recipe/not_imported", "recipe/deep/on_the_path"
    for checkout in checkouts:
        (setup.folder / checkout).mkdir(parents=True)
        for command in ("init -q", *["commit -q --allow-empty -m change"] * 2):
            git(setup.folder / checkout, command)
    shadowed = setup.folder / checkouts[1] / "Namesake-0.1.dist-info"
    shadowed.mkdir()
    (shadowed / "METADATA").write_text("Version: 0.1\n")
    install("1.0")
    for imports in ("os", "Namesake, a_module, a_package, of_an_egg"):
        setup.configure(
            f"import sys, {imports}; sys.path.append({checkouts[1]!r}); named('a', Step(1))"
        )
        assert passed(setup.manager(starts=False)).ours == []

    install("2.0")
    with (setup.sisyphus / "sisyphus/hash.py").open("a") as source:
        source.write("# an update\n")
    for checkout in checkouts:
        git(setup.folder / checkout, "reset -q HEAD~")
    settings = IN_SETTINGS + "RETURNN_DIST_COMPAT_HASH_PYTHON = sys.version_info[:2]\n"
    passed(setup.manager(starts=False, settings=settings))
    memory = Store(setup.folder).memory()
    assert memory.software["Python"] == platform.python_version()
    assert {change.split()[0] for change in memory.last_change} == {
        *("Sisyphus", "RETURNN_DIST_COMPAT_HASH_PYTHON", *checkouts),
        *("namesake", "by.record", "by.record_too", "egg"),
    }


def test_with_another_work_folder_the_stop_is_found_and_answered(setup):
    settings = IN_SETTINGS + "WORK_DIR = 'jobs'\n"
    (setup.folder / "work").rename(setup.folder / "jobs")
    upgraded(setup, "named('a', Salted(1))", settings=settings)
    old = setup.folder_of("a")
    stops(setup, "the arguments are equal", settings=settings)
    passed(setup.hashes("--keep"))
    passed(setup.manager(settings=settings))
    assert list(old.parent.iterdir()) == [old]
    assert not (setup.folder / "work").exists()


def test_an_update_is_one_change_also_for_a_config_that_does_not_import_the_library(setup):
    upgraded(setup, "named('a', Step(1))")
    (setup.folder / "recipe/layers.py").write_text("NORM = ''")
    (setup.libraries / "layers.py").unlink()
    (setup.libraries / "Layer_Library-2.0.dist-info/top_level.txt").write_text("unused")
    assert "layer_library 1.0 -> 2.0" in passed(setup.manager()).output


def test_the_file_works_as_people_save_it_and_damage_stops_the_manager(setup):
    before = upgraded(setup, "named('a', Step(NORM)); named('b', Step([NORM]))")
    assert stops_until_all_is_kept(setup) == 1
    file = setup.folder / PINS
    clean = file.read_text()
    file.write_bytes(b"\xef\xbb\xbf" + (clean + "\n  # mine\n").replace("\n", " \r\n").encode())
    assert passed(setup.manager()).ours == []

    new, _, old = clean.splitlines()[1].split()[:3]
    other = clean.splitlines()[2].split()[2]
    for line in ("<<<<<<< HEAD", f"{new} -> {old[:-2]}", f"{new} -> {other}", f"{new} -> a/B.c"):
        file.write_text(f"{clean}{line}\n")
        for result in (setup.manager(env=STOCK), setup.hashes("--keep")):
            failed(result, f"{PINS}, line 4")
    file.write_text(clean.replace(other, old))
    failed(setup.manager(), "to two different jobs")
    in_a_thread = "__import__('concurrent.futures').futures.ThreadPoolExecutor().submit"
    setup.configure(f"named('a', Step(NORM)); named('b', {in_a_thread}(Step, [NORM]).result())")
    assert "to two different jobs" in setup.manager().output
    assert setup.state() == before


def test_an_import_after_a_pinned_job_stops_the_manager(setup):
    before = upgraded(setup, "named('a', Step(NORM))")
    assert stops_until_all_is_kept(setup) == 1
    setup.configure("named('a', Step(NORM)); import returnn_dist_compat")
    failed(setup.manager(settings=""), "Move the import up")
    setup.configure("Step('LayerNorm(8)'); import returnn_dist_compat; named('a', Step(NORM))")
    failed(setup.manager(settings=""), "to two different jobs")
    assert setup.state() == before


@pytest.mark.parametrize("is_cleaned", [False, True])
def test_only_a_child_unpickles_and_only_what_is_ours_and_in_the_setup(setup, tmp_path, is_cleaned):
    names = "own", "linked", "foreign"
    upgraded(setup, f"for it in {names}: named(it, Step([it, NORM]))", by_stock=True)
    for name in names:
        code = f"open({name!r}, 'w').write(str(__import__('os').getpid()))"
        save_trap(setup.folder_of(name), eval, code)
        if is_cleaned:
            setup.clean(setup.folder_of(name))
    linked = setup.folder_of("linked")
    linked.symlink_to(shutil.move(linked, tmp_path / "of a colleague"))
    is_root = os.getuid() == 0  # nobody else can give a file away
    for file in setup.folder_of("foreign").iterdir() if is_root else ():
        os.chown(file, 1, 1)
    settings = IN_SETTINGS + "import os; print('PID', os.getpid(), flush=True)\n"
    output = stops(setup, *names, settings=settings).output
    assert f"PID {(setup.folder / 'own').read_text()}\n" not in output
    assert not (setup.folder / "linked").exists()
    assert (setup.folder / "foreign").exists() != is_root


def test_a_stray_is_opened_once_and_not_for_each_new_experiment(setup):
    upgraded(setup, "named('stray', Step(1))", by_stock=True)
    setup.configure("named('first', Step(2))")
    passed(setup.manager(starts=False))
    save_trap(setup.folder_of("stray"))
    setup.configure("named('second', Step(3))")
    assert passed(setup.manager(starts=False)).ours == []
    assert not (setup.folder / "unpickled").exists()


def test_a_recipes_hash_is_called_as_often_as_on_stock(setup):
    upgraded(setup, "experiment('a')")

    def calls(manager):
        return manager(env={"HASH_CALLS": 1}, starts=False).output.count("HASH\n")

    assert calls(setup.stock) == calls(setup.manager) == 2
    passed(setup.keep_all())
    assert calls(setup.manager) == 2


def test_the_readmes_line_for_settings_leaves_the_path_as_it_was(setup):
    setup.configure("import sys; print('PATH', sys.path, 'returnn_dist_compat' in sys.modules)")
    stock, ours = (
        it().output.split("PATH")[1].split("\n")[0] for it in (setup.stock, setup.manager)
    )
    assert ours == stock.replace("False", "True") != stock


@pytest.mark.parametrize("then", ["an edit", "an upgrade", "a review", "its wish"])
def test_the_pins_and_records_of_release_0_4_0_open(setup, tmp_path, then):
    config = "named('later', Salted(named('first', Step(NORM)).out))"
    setup.use_package(earlier_release(FOURTH, tmp_path / "0.4.0", pytest.skip) / PACKAGE.name)
    before = upgraded(setup, config)
    stops(setup)
    passed(setup.hashes("--keep"))
    if then != "its wish":
        passed(setup.manager())
    pins = (setup.folder / PINS).read_text()
    setup.use_package(PACKAGE)
    assert "No manager has looked" in setup.hashes().output

    if then == "an edit":
        setup.configure(config.replace("NORM", "1"))
        assert passed(setup.manager()).ours == []
        assert (setup.folder / PINS).read_text() == pins
        return
    if then == "an upgrade":
        setup.install("3.0")
        stops(setup, "2.0 -> 3.0")
    if then == "a review":
        (setup.folder / PINS).unlink()
    assert stops_until_all_is_kept(setup) == (1 if then == "its wish" else 2)
    assert setup.state() == before

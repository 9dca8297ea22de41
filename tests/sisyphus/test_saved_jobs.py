"""What the manager saves for a job, and what a worker then runs."""

import gzip
import os
import re
import shutil
import sys
from pathlib import Path

import numpy
import pytest
from support import (
    NEW,
    ROOT,
    STOCK,
    failed,
    new_python,
    passed,
    python,
    release,
    run,
)
from support.releases import FIRST, FOURTH, SECOND, THIRD, earlier_release
from support.saved_jobs import IMPORT, IN_THE_QUEUE, Setup, reporting_root
from support.training import NO_WORKERS, checkout, dev_error, write_config

from returnn_dist_compat import __version__
from returnn_dist_compat.rescue.pickles import read_saved_job
from returnn_dist_compat.sisyphus.banner import Banner

PROGRAMS = Path(__file__).with_name("programs")
pytestmark = pytest.mark.torch


@pytest.fixture
def setup(tmp_path, sisyphus, bare_python):
    root = reporting_root(tmp_path / "returnn")
    return Setup(tmp_path / "it's a setup", sisyphus, bare_python, root)


RUNS = "job = own_jobs.Runs(returnn_root=root, python=python)"
WITH_SCRIPT = "job = own_jobs.RunsItsScript(returnn_root=root, python=python)"


@pytest.mark.parametrize(
    "root", ["root", "root.get_path()", "__import__('pathlib').Path(root.get_path())"]
)
@pytest.mark.parametrize("script", ["rnn.py", "tools/my_own.py"])
def test_any_job_with_a_returnn_root_is_hooked_under_the_same_hash(setup, root, script):
    code = f"job = own_jobs.Runs(returnn_root={root}, python=python, script={script!r})"
    job = setup.manager(code, first="")
    assert setup.state(job) == "off -"
    assert setup.manager(code) == job
    assert setup.state(job) == "on -"
    assert "returnn_dist_compat: " not in setup.output


def test_a_job_without_one_is_saved_as_on_stock(setup):
    code = "job = own_jobs.Unrelated(number=1)"
    saved = [
        setup.manager(code, {"PYTHONHASHSEED": 0}, first).joinpath("job.save").read_bytes()
        for first in ("", IMPORT)
    ]
    assert b"dist_compat" not in gzip.decompress(saved[1])
    assert not (setup.folder / "work/.dist_compat").exists()
    assert len(gzip.decompress(saved[0])) == len(gzip.decompress(saved[1]))


def test_the_managers_variables_reach_the_job(setup):
    assert setup.state(setup.manager(RUNS, {"RETURNN_DIST_COMPAT_SKIP": "timeout"})) == "on timeout"


@pytest.mark.parametrize("installed_for_the_manager", [False, True])
def test_switched_off_for_the_manager_or_the_job_it_is_off_where_the_job_has_it_installed(
    setup, installed_for_the_manager
):
    setup.job_python = sys.executable
    assert setup.state(setup.manager(RUNS, first="")) == "on -"
    if installed_for_the_manager:
        setup.manager_python = sys.executable
    assert setup.state(setup.manager(RUNS, STOCK)) == "off -"
    assert setup.state(setup.manager(f"{RUNS}; job.returnn_dist_compat = False")) == "off -"
    assert not (setup.folder / "work/.dist_compat").exists()
    assert setup.state(setup.manager(f"{RUNS}; job.returnn_dist_compat = True")) == "on -"


@pytest.mark.parametrize(
    "code, why",
    [
        (f"{RUNS}; job.returnn_dist_compat = 'no'", "must be True or False"),
        (
            "job = own_jobs.Unrelated(number=1); job.returnn_dist_compat = True",
            "no attribute returnn_root",
        ),
    ],
)
def test_a_job_that_cannot_be_hooked_is_warned_of_once_and_saved_as_it_is(setup, code, why):
    job = setup.manager(f"{code}; job._sis_setup_directory(force=True)")
    assert setup.output.count("cannot be hooked") == 1
    assert why in setup.output
    assert b"dist_compat/" not in gzip.decompress((job / "job.save").read_bytes())


def test_an_rnn_sh_from_before_the_import_is_hooked_and_unhooked_again(setup):
    job = setup.manager(WITH_SCRIPT, first="")
    passed(setup.worker(job, "create_files"))
    stock = (job / "work/rnn.sh").read_text()
    assert setup.state(setup.manager(WITH_SCRIPT)) == "on -"
    assert setup.state(setup.manager(WITH_SCRIPT, STOCK)) == "off -"
    assert (job / "work/rnn.sh").read_text() == stock


def test_a_root_that_appears_only_after_the_job_was_set_up(setup, tmp_path):
    setup.root = tmp_path / "cloned later"
    jobs = [
        setup.manager(f"{RUNS[:-1]}, script={script!r})")
        for script in ("rnn.py", "tools/hdf_dump.py")
    ]
    reporting_root(setup.root)
    assert [setup.state(job) for job in jobs] == ["on -"] * 2

    # A tool that we could not expect is found when the manager submits the job.
    real, setup.root = setup.root, tmp_path / "cloned while the manager runs"
    code = (
        f"{RUNS[:-1]}, script='tools/my_own.py'); job._sis_setup_directory(); "
        f"os.rename({str(real)!r}, sys.argv[1])"
    )
    assert setup.state(setup.manager(code)) == "on -"


def test_load_job_leaves_the_live_job_and_the_hashes_built_on_it_as_they_are(setup):
    code = f"""
        {RUNS}; job._sis_setup_directory()
        assert tk.load_job(job._sis_path()) is job
        assert job.returnn_root.get_path() == root.get_path()
        job._sis_setup_directory(force=True)
    """
    job = setup.manager(code)
    assert setup.state(job) == "on -"
    assert len(list(setup.folder.glob("work/.dist_compat/*"))) == 2
    # Even for a manager without the package.
    setup.manager(
        f"job = tk.load_job({str(job)!r}); assert job.returnn_root._sis_hash() == root._sis_hash()",
        first="",
    )
    job = setup.manager(
        f"job = own_jobs.Runs(returnn_root=tk.load_job({str(job)!r}).returnn_root, python=python)"
    )
    assert setup.state(job) == "on -"


def test_a_job_that_is_imported_into_another_setup_outlives_the_first(
    setup, tmp_path, sisyphus, bare_python
):
    job = setup.manager(WITH_SCRIPT)
    passed(setup.worker(job, "create_files"))
    other = Setup(tmp_path / "other", sisyphus, bare_python, setup.root)
    copy = shutil.copytree(job, other.folder / job.relative_to(setup.folder), symlinks=True)
    shutil.rmtree(setup.folder)
    assert other.manager(f"{WITH_SCRIPT}; tk.load_job(job._sis_path())") == copy
    assert other.state(copy) == "on -"


def test_a_job_costs_no_inode_and_a_resubmission_adds_nothing(setup):
    many = (
        "for n in range(20):\n    job = own_jobs.Runs(returnn_root=root, python=python, "
        "arguments=[str(n)])\n"
    )
    many += "    job._sis_setup_directory(force=True)"
    job = setup.manager(many, first="")
    stock, size = setup.inodes(), (job / "job.save").stat().st_size
    setup.manager(many)
    hooked = setup.inodes()
    assert all("work/.dist_compat" in str(path) for path in hooked - stock)
    assert stock <= hooked
    assert (job / "job.save").stat().st_size < size + 1000
    assert len(list(setup.folder.rglob("_bootstrap.py"))) == 1
    assert setup.manager(many)
    assert setup.inodes() == hooked
    assert setup.state(job) == "on -"


def test_a_job_opens_only_the_files_of_ours_that_it_loads(setup):
    (setup.folder / "settings.py").write_text(
        (setup.folder / "settings.py").read_text()
        + "import sys\n"
        + "sys.addaudithook(lambda event, it: event == 'open' and print('OPENS', it[0]))"
    )
    job = setup.manager(RUNS)
    (copy,) = setup.folder.glob("work/.dist_compat/package-*/returnn_dist_compat")
    assert not {"cli", "rescue", "pairing.py"} & {path.name for path in copy.rglob("*")}
    output = passed(setup.worker(job)).output
    opened = {Path(it).name.split(".")[0] for it in re.findall(r"OPENS .*/package-(.*)", output)}
    assert "watching" in opened
    assert not opened & {"constructor", "groups", "old_formats", "nodes", "safe_loading"}


def test_a_queued_job_gains_our_entry_and_stays_as_it_was_submitted(setup):
    job = setup.manager(f"{RUNS}; job.keep = 'all epochs'", first="")
    submitted = (job / "job.save").read_bytes()
    assert setup.manager(f"{RUNS}; job.keep = 'the last'{IN_THE_QUEUE}") == job
    hooked = (job / "job.save").read_bytes()
    assert hooked.endswith(submitted)
    assert setup.state(job) == "on -"

    setup.manager(RUNS + IN_THE_QUEUE, {"RETURNN_DIST_COMPAT_SKIP": "timeout"})  # another manager
    assert (job / "job.save").read_bytes() == hooked


def test_a_job_with_a_state_of_its_own_is_hooked(setup):
    job = setup.manager("job = own_jobs.OwnState(returnn_root=root, python=python)")
    assert setup.state(job) == "on -"
    assert read_saved_job(job).release == __version__


def test_the_workers_log_has_a_banner_and_says_once_that_the_fix_has_acted(setup):
    job = setup.manager(RUNS, {"RETURNN_DIST_COMPAT_SKIP": "timeout"})
    result = passed(setup.worker(job))
    banner = Banner.parse(result.output)
    assert (banner.release, banner.is_hooked, banner.can_resume) == (__version__, True, False)
    assert "timeout" in banner.fixes_off
    assert "backend" not in banner.fixes_off
    assert result.ours[1:] == [
        f"returnn_dist_compat: the fix `sisyphus_jobs` has acted: {setup.root}/rnn.py starts with "
        "the fixes"
    ]


def test_a_job_that_skips_the_redirection_is_not_called_hooked(setup):
    job = setup.manager(f"{RUNS}; job.set_env('RETURNN_DIST_COMPAT_SKIP', 'sisyphus_jobs')")
    output = passed(setup.worker(job)).output
    assert "STATE off" in output
    assert not Banner.parse(output).is_hooked


def test_a_job_of_format_1_or_2_gets_its_own_root_and_attributes_back(setup):
    hooked = setup.folder / "work/dist_compat/0123456789ab"
    (hooked / ".hook").mkdir(parents=True)
    (hooked / ".hook/job.json").write_text('{"root": "/real"}')
    code = f"""
        {RUNS}
        from returnn_dist_compat.sisyphus.old_formats import restore
        saved = {{"a": 1, "b": 2, "_sis_unhooked": {{"a": None, "b": 3}}}}
        restore(saved)
        assert saved == {{"b": 3}}
        old = tk.Path({str(hooked)!r})
        saved = {{"returnn_root": old}}
        restore(saved)
        assert saved["returnn_root"].get_path() == "/real"
        assert saved["returnn_root"]._sis_hash() == old._sis_hash()
        assert not saved["returnn_root"].cached
    """
    setup.manager(code)


def test_the_manager_hints_once_at_jobs_and_reads_no_log(setup):
    code = f"""
        {RUNS}
        import logging; logging.basicConfig()
        from sisyphus.manager import Manager
        manager = Manager.__new__(Manager)
        vars(manager).update(get_job_states=lambda **_: [], update_state_overview=int)
        manager.state_overview = []
        for state in ("runnable", "error", "error"):
            print("STATE", state)
            manager.jobs = {{state: [job]}}
            manager.print_state_overview()
        assert "returnn_dist_compat.rescue" not in sys.modules
    """
    setup.manager(code)
    hints = [part.count("`returnn-dist-compat jobs`") for part in setup.output.split("STATE")]
    assert hints == [0, 0, 1, 0]


@pytest.mark.skipif(int(numpy.__version__[0]) < 2, reason="needs numpy 2")
def test_a_variable_is_written_as_under_numpy_1_and_a_spoiled_one_is_read(setup):
    code = "job = own_jobs.SetsAndGets(returnn_root=root)"
    job = setup.manager(code, first="")
    failed(setup.worker(job), "name 'np' is not defined")
    assert (job / "output/written").read_text().strip() == "[np.float64(0.25)]"
    (job / "error.run.1").unlink()
    result = passed(setup.worker(setup.manager(code)))
    assert "READ [0.25] [0.5]" in result.output
    assert "`numpy_in_variables` has acted" in result.output
    assert (job / "output/written").read_text().strip() == "[0.25]"
    assert (job / "output/spoiled").read_text() == "[np.float64(0.5)]"


def test_the_cleaner_spares_what_running_jobs_import_and_the_manager_writes_it_again_if_it_is_gone(
    setup,
):
    code = f"""
        {RUNS}; job._sis_setup_directory()
        from sisyphus import cleaner
        assert cleaner.search_for_unused({{}}) == {{"work/own_jobs"}}
        __import__("shutil").rmtree("work/.dist_compat")
    """
    assert setup.state(setup.manager(code)) == "on -"


def test_a_shell_pattern_over_the_work_folder_does_not_reach_into_returnn(setup):
    setup.manager(RUNS)
    assert (
        "dist_compat"
        not in run(["sh", "-c", "echo work/* work/*/*/*/*/error*"], cwd=setup.folder).output
    )


def test_a_finished_job_is_not_prepared(setup):
    (setup.manager(RUNS, first="") / "finished").touch()
    assert setup.state(setup.manager(RUNS)) == "off -"
    assert not (setup.folder / "work/.dist_compat").exists()


RELEASES = {FIRST: "0.1.0", SECOND: "0.2.0", THIRD: "0.3.0", FOURTH: "0.4.0"}


@pytest.mark.parametrize("commit", RELEASES, ids=RELEASES.get)
def test_a_job_that_an_earlier_release_has_queued_trains_and_is_listed_and_moves_on(
    setup, tmp_path, commit
):
    setup.root = checkout(tmp_path / "a real returnn", release(NEW))
    config = write_config(tmp_path, "nccl", NO_WORKERS)
    code = f"job = own_jobs.Training(returnn_root=root, python=python, arguments=[{str(config)!r}])"
    code += "; job.returnn_dist_compat = True"
    setup.job_python = python("-V")[0]  # which has this release installed
    job = setup.manager(code, first="")
    job.joinpath("output/models").mkdir()
    shutil.copy(config, job / "output/returnn.config")

    setup.package_parent = earlier_release(commit, tmp_path / "earlier", unavailable=pytest.skip)
    assert setup.manager(code) == job
    assert read_saved_job(job).release == RELEASES[commit]
    passed(setup.worker(job, "create_files"))
    result = passed(setup.worker(job))
    assert result.output.count("asked for 'nccl'") == 2
    assert dev_error(job / "work") < 0.05
    listed = passed(run(new_python("-m", "returnn_dist_compat", "jobs"), cwd=setup.folder)).output
    assert "; hooked" in listed
    assert "1 distributed training" in listed

    # A worker that has this release takes the job over, unless its entry insists on its own copy.
    # A manager always does.
    shutil.copy(PROGRAMS / "report_hook.py", setup.root / "rnn.py")
    setup.manager_python = sys.executable
    in_charge = Banner.parse(passed(setup.worker(job)).output).release
    assert in_charge == (RELEASES[commit] if commit in (THIRD, FOURTH) else __version__)
    setup.package_parent = ROOT
    setup.manager(
        f"{code}; tk.load_job(job._sis_path()); assert job.returnn_root.get_path() == "
        "root.get_path()"
    )
    assert read_saved_job(job).release == __version__
    assert "dist_compat" not in (job / "work/rnn.sh").read_text()


def purge(folder):
    """By access time: a job reads the bytecode, so the sources look unused."""
    for path in folder.glob("package-*/*/*/*.py"):
        path.unlink()


def copy_what_links_lead_to(folder):
    for path in [path for path in folder.rglob("*") if path.is_symlink()]:
        target = path.resolve()
        path.unlink()
        (shutil.copytree if target.is_dir() else shutil.copy)(target, path)


def drop_links(folder):
    for path in [path for path in folder.rglob("*") if path.is_symlink()]:
        path.unlink()


def cut_off(folder):
    for path in folder.glob("package-*/*/hooking/*.py"):
        os.truncate(path, 10)


@pytest.mark.parametrize(
    "damage", [purge, cut_off, shutil.rmtree, copy_what_links_lead_to, drop_links]
)
def test_a_job_outlives_damage_to_our_folder_and_the_manager_repairs_it(setup, damage):
    code = f"{RUNS[:-1]}, script='tools/my_own.py')"
    job, folder = setup.manager(code), setup.folder / "work/.dist_compat"
    assert setup.state(job) == "on -"
    damage(folder)
    result = passed(setup.worker(job))
    is_whole = damage in (copy_what_links_lead_to, drop_links)
    assert result.output.count("runs without the fixes") == (0 if is_whole else 1)
    assert ("STATE on" if is_whole else "STATE off") in result.output

    whole = {path: path.stat().st_ino for path in folder.glob("package-*/*/*.py")}
    assert setup.manager(code) == job
    assert setup.state(job) == "on -"
    assert {path: path.stat().st_ino for path in whole} == whole  # running jobs import from these

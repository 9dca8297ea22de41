"""The edges of what `resume` may touch."""

import gzip
import json
import os
import pathlib
import pickle
import socket
from types import SimpleNamespace

import pytest
from support.job_folders import (
    CURED,
    IN_A_RECIPE,
    RATE_REFUSED,
    SINGLE,
    START,
    Trap,
    failure,
    saved_job,
    submissions,
    traceback,
)

from returnn_dist_compat import __version__
from returnn_dist_compat.cli import main
from returnn_dist_compat.rescue.pickles import read_saved_job
from returnn_dist_compat.sisyphus.banner import Banner


@pytest.fixture
def judged(capsys):
    def call():
        main(["jobs", "--json"])
        jobs = json.loads(capsys.readouterr().out)["jobs"]
        return [(job["curable"], job["next"]) for job in jobs if job["cause"]]

    return call


def banner(can_resume, release=__version__):
    return Banner(release, False, can_resume, ["recipe_loads"]).line() + "\n"


@pytest.mark.parametrize(
    "pid, is_curable", [(os.getpid(), False), (2**30, True)], ids=["alive", "gone"]
)
def test_on_this_host_the_workers_process_tells_whether_it_is_alive(make, judged, pid, is_curable):
    usage = repr({"host": socket.gethostname(), "pid": pid})
    make(files={"log.run.1": CURED, "usage.run.1": usage, "submit_log.run": submissions(1) * 5})
    assert [curable for curable, _ in judged()] == [True] * is_curable


@pytest.mark.parametrize(
    "first_line, files, is_curable",
    [
        ("", {"usage.run.1": "{'used_time': 0.9}"}, True),
        ("", {"usage.run.1": "{'used_time': 1.1}"}, False),
        ("", {"submit_log.run": submissions(1, 1)}, False),  # its earlier attempts may be long
        (banner(False), {"usage.run.1": "{'used_time': 30.0}"}, True),  # it starts anew anyway
        (banner(False), {"usage.a.1": "{'used_time': 2.0}", "finished.a.1": ""}, False),
    ],
)
def test_a_clean_start_repeats_at_most_an_hour(make, judged, first_line, files, is_curable):
    job = make("Own.a", SINGLE, files={**failure(first_line + IN_A_RECIPE), **files})
    ((curable, step),) = judged()
    assert curable == is_curable
    assert curable or "remove error.run.1 and log.run.1 if" in step
    main(["resume"])
    assert (job / "error.run.1").exists() != is_curable


@pytest.mark.parametrize(
    "log, leftover, starts_clean",
    [
        (IN_A_RECIPE, "work/half", True),
        (IN_A_RECIPE, "output/half", True),
        (IN_A_RECIPE, None, False),
        (IN_A_RECIPE.replace("Starting subtask", ""), "work/of an earlier task", False),
        (banner(True) + IN_A_RECIPE, "work/half", False),
    ],
)
def test_only_a_task_that_would_meet_its_own_files_starts_clean(make, log, leftover, starts_clean):
    job = make("Own.a", None, files={**failure(log), "finished.create_files.1": ""})
    (job / "work").mkdir()
    if leftover:
        (job / leftover).touch()
    main(["resume"])
    assert not (job / "error.run.1").exists()
    assert (job / "finished.create_files.1").exists() != starts_clean


NO_MPIRUN = (
    traceback("FileNotFoundError: No such file or directory: 'mpirun'") + "--report-bindings"
)
NO_LOOP = traceback("RuntimeError: There is no current event loop", "/s/sisyphus/loader.py f")
HOOKED = Banner(__version__, is_hooked=True, can_resume=True).line() + "\n"


@pytest.mark.parametrize(
    "log, values, step",
    [
        (NO_MPIRUN, {"torch_distributed": {}}, None),
        (NO_MPIRUN, {}, "values do not set `torch_distributed`"),
        (NO_LOOP, {}, "only if you import returnn_dist_compat in settings.py"),
        (HOOKED + CURED, {}, "Install the package for the job's Python"),
        (HOOKED + IN_A_RECIPE, {}, "has not helped"),
        (CURED + "returnn_dist_compat: rank 0\n", {}, "has not helped"),
    ],
)
def test_a_cure_is_promised_only_where_it_is_certain(make, judged, tmp_path, log, values, step):
    job = make(files=failure(log))
    config = SimpleNamespace(config=values)
    (job / "job.save").write_bytes(saved_job(tmp_path, job, False, returnn_config=config))
    ((curable, said),) = judged()
    assert curable == (step is None)
    assert curable or step in said


def test_a_fix_of_this_release_gets_its_try_where_the_attempts_release_is_unknown(make, judged):
    error = RATE_REFUSED.replace("numpy.core.multiarray.scalar", "argparse.Namespace")
    make(files=failure(f"{error}returnn_dist_compat: rank 0\n"))
    assert judged()[0][0]


def test_the_rewritten_history_keeps_its_time_its_mode_and_the_other_tasks(make):
    history = submissions(1, 2, numbers=(1, 2))
    job = make(files={**failure(CURED), "finished.run.2": "", "submit_log.run": history})
    (job / "submit_log.run").chmod(0o660)
    before = (job / "submit_log.run").stat()
    main(["resume"])
    after = (job / "submit_log.run").stat()
    assert (after.st_mtime, after.st_mode) == (before.st_mtime, before.st_mode)
    assert (job / "submit_log.run").read_text().startswith(submissions(1, 2, numbers=[2]))


def test_jobs_in_every_folder_are_found_in_order(make, capsys, tmp_path):
    for name in ("b/deep/Job.1", "a/Job.2", "a/Job.1", "c/Job.1"):
        (tmp_path / "work" / name).parent.mkdir(parents=True, exist_ok=True)
        make(files=failure(CURED)).rename(tmp_path / "work" / name)
    main(["jobs", "--json"])
    paths = [job["path"] for job in json.loads(capsys.readouterr().out)["jobs"]]
    assert paths == sorted(paths)
    assert len(paths) == 4


def test_what_is_read_of_a_saved_job_of_format_3(tmp_path):
    names = {"package": "/copy", "release": "0.3.0", "variables": {"RETURNN_DIST_COMPAT": "1"}}
    job = SimpleNamespace(
        returnn_root=pathlib.Path("/returnn"),
        _sis_dist_compat=Trap(exec, "1 / 0", names),
        _sis_id_cache="own/Job.a",
        _sis_output_dirs=[SimpleNamespace(path=it) for it in ("a", "/w/own/Job.a/output/b/c")],
    )
    (tmp_path / "job.save").write_bytes(gzip.compress(pickle.dumps(job)))
    saved = read_saved_job(tmp_path)
    assert (saved.package, saved.release, saved.variables) == tuple(names.values())
    assert saved.has_root
    assert saved.output_folders == ["a", "b/c"]


@pytest.mark.parametrize("root", [str, pathlib.PurePosixPath])
@pytest.mark.parametrize("protocol", [3, 4])
@pytest.mark.parametrize("folder, release", [("dist_compat", "0.1.0"), (".dist_compat", "0.2.0")])
def test_a_hooked_root_tells_the_release(tmp_path, root, protocol, folder, release):
    path = f"/work/{folder}/0123456789ab"
    job = SimpleNamespace(first=root(path))
    job.returnn_root = job.first  # so that the pickle refers back to it
    (tmp_path / "job.save").write_bytes(gzip.compress(pickle.dumps(job, protocol)))
    saved = read_saved_job(tmp_path)
    assert (saved.package, saved.release) == (path, release)


@pytest.mark.parametrize("root, has_root", [("/returnn", True), ("None", False)])
def test_the_info_file_stands_in_for_a_damaged_saved_job(tmp_path, root, has_root):
    (tmp_path / "job.save").write_text("damaged")
    (tmp_path / "info").write_text(f"PARAMETER: returnn_root: {root}\n")
    assert read_saved_job(tmp_path).has_root is has_root


def test_a_job_with_a_task_that_still_runs_is_left_alone(make, judged):
    make(files={**failure(CURED), "log.run.2": START}, age=0)
    ((curable, step),) = judged()
    assert not curable
    assert "may be queued or running: run.2" in step


@pytest.mark.parametrize("other", ["", traceback("ValueError: of the user's own")])
@pytest.mark.parametrize("node", [0, 1])
def test_of_two_nodes_logs_the_one_with_a_known_error_counts(make, judged, node, other):
    make(files={"error.run.1": "", f"log.run.1.{node}": CURED, f"log.run.1.{1 - node}": other})
    assert judged()[0][0]


@pytest.mark.parametrize("usage", ["open('x')", "{[]: 1}"])
def test_a_usage_file_that_is_no_literal_counts_as_empty(make, judged, usage):
    make(files={**failure(CURED), "usage.run.1": usage})
    assert judged()[0][0]


def test_a_setup_may_be_named_from_outside_and_a_folder_by_a_number(make, monkeypatch):
    job = make("2024", files=failure(CURED))
    setup = os.getcwd()
    monkeypatch.chdir(job / "output")
    assert main(["resume", setup]) == 0
    assert not (job / "error.run.1").exists()


def test_the_packages_name_in_a_comment_is_no_import(make, judged, tmp_path):
    make(files=failure(CURED))
    (tmp_path / "settings.py").write_text("# import returnn_dist_compat\n")
    ((_, step),) = judged()
    assert step.startswith("import returnn_dist_compat in settings.py if it is not there, run `")
    assert "`, and restart the manager" in step


def test_a_process_that_a_hooked_worker_has_missed_is_told_to_install(make, judged):
    make(files=failure(HOOKED + CURED))
    assert "The import reaches only the RETURNN that a job's command starts" in judged()[0][1]


def test_a_worker_of_a_release_that_had_no_fixes_for_workers_gets_its_try(make, judged):
    error = RATE_REFUSED.replace("/r/rnn.py", "/s/sisyphus/task.py")
    make(hooked="format 2", files=failure(f"{error}returnn_dist_compat: rank 0\n"))
    assert judged()[0][0]


def test_a_failed_job_with_a_root_is_listed_even_without_a_config(make, judged):
    make("Own.a", None, files=failure(traceback("ValueError: of the user's own")))
    assert len(judged()) == 1

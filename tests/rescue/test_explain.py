"""`returnn-dist-compat explain`, and how every command ends."""

import importlib
import re
import signal
import subprocess

import pytest
from support import NO_CPU_BACKEND, PACKAGE, environment, new_python, passed, run
from support.job_folders import (
    CURED,
    IN_RETURNN,
    LOAD,
    NUMPY_VALUE,
    REFUSED,
    START,
    failure,
    traceback,
)

from returnn_dist_compat import __version__
from returnn_dist_compat.cli import main
from returnn_dist_compat.rescue import logs
from returnn_dist_compat.rescue.errors import Error
from returnn_dist_compat.rescue.known_errors import KNOWN_ERRORS
from returnn_dist_compat.sisyphus.banner import Banner

COMMAND = new_python("-m", "returnn_dist_compat")
RESET = (
    "[rank1]: RuntimeError: [gloo/transport/tcp/pair.cc:534] Read error: Connection reset by peer\n"
)
TORCHRUN = "torch.distributed.elastic.multiprocessing.errors.ChildFailedError: \n"
TIMEOUT = "RuntimeError: Timed out waiting 1800000ms for recv operation to complete\n"


@pytest.fixture
def explain(tmp_path, capsys):
    def call(text):
        (tmp_path / "log").write_bytes(text.encode(errors="surrogateescape"))
        return main(["explain", str(tmp_path / "log")]), " ".join(capsys.readouterr().out.split())

    return call


def whole_log(lines):
    """As torchrun and Sisyphus write it around the lines of rank 0."""
    steps = "".join(
        f"[default{rank}]:ep 1 train, step {n}, ce 0.5\n" for n in range(9) for rank in (0, 1)
    )
    ends = traceback(RESET.partition(" ")[2], prefix="[default1]:[rank1]: ") + traceback(
        TORCHRUN, "/t/run.py main"
    )
    return f"{START}{steps}{lines}\n{ends}[2026-01-01] ERROR: Executed command failed:\n"


def of_rank_0(error, *frames):
    return traceback(error, *frames, prefix="[default0]:[rank0]: ")


PORT = (
    "torch.distributed.DistNetworkError: The server socket has failed to listen on any local "
    "network address. "
    "port: 29500, useIpv6: false, code: -98, name: EADDRINUSE, message: address already in use"
)
GPU_MEMORY = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB"
NAMESPACE = (
    REFUSED + "WeightsUnpickler error: Unsupported global: GLOBAL argparse.FileType was not an "
    "allowed global"
)
BANNER = (
    "returnn_dist_compat: is on in this worker [returnn_dist_compat:worker 0.3.0 hooked "
    "resumable]\n"
)
STEP = "[default0]:ep 1 train, step 10, ce 0.5\n"
WATCHDOG = (
    "[Rank 3] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=9, OpType=ALLREDUCE) "
    "ran for 600 ms"
)
ABORT = "terminate called after throwing an instance of 'c10::Error'\n  what():  "
CANCELLED = "error: *** JOB 7 ON node1 CANCELLED AT 2026-01-01T10:00:00"
ENDINGS = {
    "time limit": (f"slurmstepd: {CANCELLED} DUE TO TIME LIMIT ***", "its time limit"),
    "time limit, Slurm 25": (
        f"[2026-01-01T10:00:00.001] {CANCELLED} DUE TO TIME LIMIT ***",
        "its time limit",
    ),
    "preemption": (f"slurmstepd-node1: {CANCELLED} DUE TO PREEMPTION ***", "was preempted"),
    "node": (
        f"slurmstepd: {CANCELLED} DUE TO NODE FAILURE, SEE SLURMCTLD LOG FOR DETAILS ***",
        "a node has failed",
    ),
    "OOM killer": (
        "slurmstepd: error: Detected 1 oom_kill event in StepId=7.batch.",
        "lack of memory",
    ),
    "OOM killer, Slurm 20": (
        "slurmstepd: error: Detected 2 oom-kill event(s) in step 7.batch",
        "lack of memory",
    ),
    "watchdog": (f"[E ProcessGroupNCCL.cpp:457] {WATCHDOG}", "a rank never came to a collective"),
    "watchdog's abort": (
        f"{ABORT}[PG ID 0 Rank 3] thread terminated with exception: {WATCHDOG}",
        "never came to",
    ),
    "abort": (f"{ABORT}CUDA error: out of memory", "the GPU's memory"),
    "GPU fault": (
        traceback(TIMEOUT, prefix="[default2]:[rank2]: ")
        + of_rank_0("RuntimeError: CUDA error: unknown error"),
        "the GPU has failed",
    ),
    "ECC": (
        of_rank_0("torch.AcceleratorError: CUDA error: uncorrectable ECC error encountered"),
        "GPU has failed",
    ),
    "bad index": (
        of_rank_0("RuntimeError: CUDA error: device-side assert triggered"),
        "CUDA_LAUNCH_BLOCKING",
    ),
    "NCCL's network": (
        of_rank_0(
            "torch.distributed.DistBackendError: NCCL error in: NCCLUtils.hpp:275, unhandled "
            "system error"
        ),
        "NCCL cannot use the network",
    ),
    "port": (of_rank_0(PORT), "a port is taken"),
    "port in a data worker": (
        of_rank_0(
            PORT,
            "/r/returnn/datasets/basic.py _get_random_seed_offset",
            "/r/returnn/torch/distributed.py get",
        ),
        "`data_workers` cures it",
    ),
    "full disk": (
        of_rank_0(
            "RuntimeError: [enforce fail] . PytorchStreamWriter failed writing file data/3: file "
            "write failed"
        ),
        "a disk or a quota",
    ),
    "quota": (of_rank_0("OSError: [Errno 122] Disk quota exceeded"), "a disk or a quota"),
    "numpy 1 module": (
        "A module that was compiled using NumPy 1.x cannot be run in",
        "needs numpy 1",
    ),
    "numpy 1 torch": (
        of_rank_0("RuntimeError: Could not infer dtype of numpy.float32"),
        "needs numpy 1",
    ),
    "libuv": (
        of_rank_0(
            "RuntimeError: use_libuv was requested but PyTorch was build without libuv support"
        ),
        "USE_LIBUV=0",
    ),
    "not RETURNN": (
        of_rank_0(f"RuntimeError: {NO_CPU_BACKEND}", "/home/train.py main"),
        "RETURNN_DIST_COMPAT=all",
    ),
    "caught": (
        of_rank_0(REFUSED + NUMPY_VALUE, *IN_RETURNN, LOAD) + STEP + of_rank_0(GPU_MEMORY),
        "the GPU's memory",
    ),
    "caught, with no step": (
        f"WARNING: {REFUSED}{NUMPY_VALUE}\n" + traceback(GPU_MEMORY),
        "the GPU's memory",
    ),
    "foreign object": (
        of_rank_0(NAMESPACE, *IN_RETURNN, LOAD),
        "TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD=1",
    ),
    "old format": (
        of_rank_0("RuntimeError: The file is not in the zipfile format"),
        "TORCH_FORCE_NO_WEIGHTS_ONLY",
    ),
    "horovod": (
        of_rank_0("ModuleNotFoundError: No module named 'horovod'"),
        "ignores it there from 2023-11-26",
    ),
    "not ASCII": (
        traceback(
            "UnicodeDecodeError: 'ascii' codec can't decode byte 0xc3",
            "/r/returnn/config.py __setstate__",
        ),
        "RETURNN before 2024-05-13",
    ),
    "digits in a hash": (
        "Load model work/AverageJob.0abc/output/average.pt\n"
        + of_rank_0(
            "    assert self._dataset.epoch is not None\nAssertionError",
            "/r/returnn/torch/data/returnn_dataset_wrapper.py __iter__",
        ),
        "RETURNN before 2025-06-30",
    ),
    "much noise": (
        "".join(f"Error rate of {hex(n)}: 7\n" for n in range(3000))
        + of_rank_0(f"RuntimeError: {NO_CPU_BACKEND}"),
        "`backend` cures it",
    ),
    "librosa": (
        of_rank_0(
            "    librosa.resample(a, b, c)\nTypeError: resample() takes 1 positional argument "
            "but 3 were given"
        ),
        "a library has removed",
    ),
    "torchaudio": (
        of_rank_0("ModuleNotFoundError: No module named 'torchaudio.prototype'"),
        "a library has removed",
    ),
}


@pytest.mark.parametrize("lines, answer", ENDINGS.values(), ids=ENDINGS)
def test_it_names_what_has_ended_the_job(explain, lines, answer):
    status, said = explain(whole_log(lines))
    assert status == 0
    assert answer in said
    assert ("cures it" in said) == ("cures it" in answer)


@pytest.mark.parametrize("error", KNOWN_ERRORS, ids=lambda error: error.name)
def test_no_known_error_hides_another(explain, error):
    """test_recorded_logs.py has those that need evidence."""
    assert error.symptoms
    assert error.fix or error.advice
    for symptom in [] if error.evidence else error.symptoms:
        status, said = explain(f"first line\nRuntimeError: {symptom}\n")
        assert status == 0
        assert said.startswith("line 2: ")
        assert error.name in said
        assert error.advice in said
        assert f"{'keeps' if error.keeps_hash else 'changes'} the hash" in said


def test_the_table_takes_only_keywords_and_lists_and_has_each_name_once():
    with pytest.raises(TypeError):
        Error("a name", ["a symptom"])
    with pytest.raises(TypeError, match="must be a list"):
        Error(name="a name", symptoms="a symptom")
    assert len({error.name for error in KNOWN_ERRORS}) == len(KNOWN_ERRORS)


MISMATCH = f"{ABORT}[enforce fail at pair.cc:446] op.preamble.length <= op.nbytes. 256000 vs 128000"
BUFFERS = "(norm): BatchNorm1d(8)\n" + traceback("", "/torch/nn/parallel/d.py _sync_buffers")
OTHER_FORMS = [
    (MISMATCH, "different collectives"),
    ("(norm): BatchNorm1d(8)\n" + MISMATCH, "different collectives"),
    (BUFFERS + MISMATCH, "BatchNorm's buffers"),
    ("uses 'cpu:gloo,cuda:nccl'\n" + BUFFERS + MISMATCH, "different collectives"),
    ("OSError: [Errno 28] No space left on device: '/dev/shm/a'", "/dev/shm is too small"),
    ("RuntimeError: CUDA error: invalid device ordinal", "more ranks than visible GPUs"),
    ("[rank1] Operation timed out after 600000 ms", "never came to a collective"),
    (
        "Aborting process on rank 1 due to timeout - collective operation timed out",
        "never came to a collective",
    ),
    ("ImportError: cannot import name 'trace' from 'torch.jit'", "torch 2.16 has dropped"),
    ("OverflowError: Python integer 300 out of bounds for uint8", "numpy 2 refuses"),
]


@pytest.mark.parametrize("lines, meaning", OTHER_FORMS)
def test_a_cause_is_named_only_with_evidence_for_it(explain, lines, meaning):
    assert meaning in explain(lines)[1].partition("cause: ")[2]


@pytest.mark.parametrize(
    "line",
    [
        "curl: (28) Operation timed out after 30000 milliseconds with 0 bytes received",
        "[rank0]: TimeoutError: Operation timed out after 30 seconds",
        "[rank0]: ConnectionError: the download has failed due to timeout",
        "FileNotFoundError: [Errno 2] No such file or directory: 'corpus.xml'",
        "AttributeError: module 'torch.jit' has no attribute 'typo'",
        "IndexError: index 9 is out of bounds for int_axis",
        "KeyError: 'gloo'",
    ],
)
def test_the_same_words_with_another_meaning_are_not_claimed(explain, line):
    assert explain(traceback(line))[0] == 1


def test_a_new_fix_is_not_said_to_have_failed_in_an_attempt_that_never_had_it(
    explain, make, capsys
):
    no_script = START + traceback("AttributeError: module 'torch.jit' has no attribute 'script'")
    assert "had an earlier release" in explain(BANNER + no_script)[1]
    redirected = "returnn_dist_compat: the fix `sisyphus_jobs` has acted: rnn.py\n"
    banner = Banner(__version__, is_hooked=True, can_resume=True).line()
    assert "has not helped" in explain(f"{banner}\n{no_script}{redirected}")[1]
    assert "Install the package for the job's Python" in explain(f"{banner}\n{no_script}")[1]

    without_a_banner = no_script + "returnn_dist_compat: rank 0 asked for\n"
    assert "does not say which release" in explain(without_a_banner)[1]
    for hooked, said in [("format 2", "had an earlier release"), (True, "has not helped")]:
        job = make(f"Training.{hooked}", hooked=hooked, files=failure(without_a_banner))
        main(["explain", str(job / "log.run.1")])
        assert said in " ".join(capsys.readouterr().out.split())


def test_a_banner_is_read_as_it_was_written():
    for banner in (
        Banner("0.4.0", True, False, ("backend", "timeout")),
        Banner("1.0", False, True),
    ):
        assert Banner.parse(f"before\n{banner.line()}\n[after]") == banner


def test_it_takes_a_jobs_folder_or_its_alias(make, capsys, tmp_path):
    job = make(files={"error.run.1": "", "log.run.1.0": RESET, "log.run.1.1": CURED})
    (tmp_path / "alias").mkdir()
    (tmp_path / "alias/mine").symlink_to(job)
    for name in (str(job), "alias/mine/", "mine"):
        assert main(["explain", name]) == 0
        assert "log.run.1.1\n" in (said := capsys.readouterr().out)
        assert "no backend" in said
    for files, said in [
        ({"finished": ""}, "has finished"),
        ({}, "No log of the job shows"),
        ({"error.run.1": ""}, "has left no log"),
    ]:
        assert main(["explain", str(make(said, files=files))]) == 1
        assert said in capsys.readouterr().out


def test_every_repeat_in_a_pattern_is_bounded_and_holds_no_other():
    """So a search takes time linear in the line."""
    parser = getattr(re, "_parser", None) or importlib.import_module("sre_parse")

    def depth_of_repeats(node):
        if isinstance(node, tuple) and str(node[0]).endswith("_REPEAT"):
            _, most, inside = node[1]
            assert most <= 1000
            return (most > 1) + depth_of_repeats(inside)
        if isinstance(node, (tuple, list, parser.SubPattern)):
            return max(map(depth_of_repeats, node), default=0)
        return 0

    patterns = []
    for path in PACKAGE.glob("rescue/*.py"):
        assert not re.search(r"\bre\.(?!compile)\w+\(", path.read_text("utf-8"))
        names = vars(importlib.import_module(f"returnn_dist_compat.rescue.{path.stem}"))
        patterns += [value for value in names.values() if isinstance(value, re.Pattern)]
    assert {depth_of_repeats(parser.parse(it.pattern)) for it in patterns} == {1}
    assert depth_of_repeats(parser.parse(r"(\[\w{0,9}\] {0,9}){0,9}")) == 2


def test_a_line_of_many_labels(explain):
    line = " ".join(f"[{label}]: {label * 7}" for label in range(5000))
    assert "line 2: ValueError: mine" in explain(f"{line} Error\nValueError: mine")[1]


def test_it_looks_past_the_echoes_the_colours_and_the_prefixes(explain):
    error = (
        "\x1b[31mRuntimeError\x1b[0m: No backend type \x1b[1massociated\x1b[0m with device type cpu"
    )
    log = f"\udcff\n{RESET}{traceback(error, prefix='[default0]:')}{TORCHRUN}"
    status, said = explain(log.replace("\n", "\r\n"))
    assert status == 0
    assert said.startswith(f"line 10: [default0]:RuntimeError: {NO_CPU_BACKEND} cause: no backend")


@pytest.mark.parametrize(
    "prefix", ["", "[rank0]: ", "[default0]:[rank0]: ", " 3: ", "[1,0]<stderr>:"]
)
def test_an_unknown_exception_comes_before_the_echoes_and_is_not_claimed(explain, prefix):
    status, said = explain(
        f"{RESET}  except ValueError:\n{prefix}KeyError: 'mine'\n{TIMEOUT}{TORCHRUN}"
    )
    assert status == 1
    assert said.startswith("line 3: ")
    assert "not among the errors" in said


def test_only_the_last_attempt_counts_and_its_last_lines_are_shown(explain):
    status, said = explain(f"{CURED}{START}Segmentation fault\nRun time: 0:00:05 CPU: 7%\n")
    assert status == 1
    assert said.endswith("Segmentation fault")
    assert "no error" not in said.lower()
    assert NO_CPU_BACKEND not in said


def test_an_error_that_the_job_has_survived_is_not_its_cause(explain):
    assert explain(f"{START}{of_rank_0(GPU_MEMORY)}{STEP}Killed\n")[0] == 1
    assert (
        "its time limit"
        in explain(START + of_rank_0(GPU_MEMORY) + STEP + ENDINGS["time limit"][0])[1]
    )


def test_it_never_advises_what_the_log_shows_to_be_done(explain):
    said = explain(BANNER + CURED)[1]
    assert "has not helped" in said
    assert "cures it" not in said
    assert "nstall" not in said
    assert (
        "Take it out of RETURNN_DIST_COMPAT_SKIP"
        in explain(BANNER.replace("]", " no-backend]") + CURED)[1]
    )
    trusted = "UserWarning: Environment variable TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD detected\n"
    assert (
        "weights_only=True` itself" in explain(trusted + of_rank_0(NAMESPACE, *IN_RETURNN, LOAD))[1]
    )


@pytest.mark.parametrize(
    "line, cause",
    [
        (
            "returnn_dist_compat: error: The ranks would use different backends, and",
            "some ranks have no GPU",
        ),
        ("RuntimeError: reworded [returnn_dist_compat:backends-differ]", "some ranks have no GPU"),
    ],
    ids=["releases 0.1 and 0.2", "by the tag"],
)
def test_it_knows_our_own_errors(explain, line, cause):
    assert cause in explain(line)[1]


@pytest.mark.parametrize(
    "log, cause, keeps_hash",
    [
        (
            f"RETURNN starting up, version 1.20231003.1\n{TIMEOUT}{RESET}",
            "only rank 0 opens `dev`",
            False,
        ),
        (
            f"RETURNN starting up, version 1.20231119.3753\n{TIMEOUT}{RESET}",
            "RETURNN_DIST_COMPAT_TIMEOUT",
            True,
        ),
        (
            "assert self._num_shards == 1\nAssertionError: <DistributeFilesDataset>",
            "trips an",
            False,
        ),
        (
            "DistStoreError: Timed out after 901 seconds waiting for clients.\nCmd: '--nnodes=2'",
            "no rendezvous",
            True,
        ),
    ],
)
def test_one_symptom_with_several_causes(explain, log, cause, keeps_hash):
    status, said = explain(log)
    assert status == 0
    assert cause in said
    assert ("keeps the hash" in said) == keeps_hash


@pytest.mark.parametrize("offset", range(-30, 10, 7))
def test_a_symptom_is_found_wherever_a_line_without_end_is_cut(explain, monkeypatch, offset):
    monkeypatch.setattr(logs, "_CHUNK", 1000)
    monkeypatch.setattr(logs, "CONTEXT", 1000)
    assert (
        explain("\n" + "x" * (2000 + offset) + NO_CPU_BACKEND + "x" * 3000)[1].count(
            "cause: a program"
        )
        == 1
    )


def test_lines_that_differ_only_in_their_numbers_are_told_apart(explain):
    assert "dm-tree, h5py" in explain("ModuleNotFoundError: No module named 'h5py'")[1]
    assert explain("Signal 9 (SIGKILL)")[0] == 0
    assert explain("Signal 8 (SIGKILL)")[0] == 1


def test_a_huge_log_from_standard_input_needs_less_memory_than_its_size():
    step = (
        "ep 1 train, step 7, ctc_4 0.512, ce 0.134, num_seqs 24, max_size:time 2310, "
        "mem_usage:cuda 9.1GB"
    )
    log = f"yes '{step}' | head -n 3000000; echo '{NO_CPU_BACKEND}'"
    script = f'{{ {log}; }} | {{ ulimit -v 200000 && exec "$@"; }}'
    assert passed(run(["sh", "-c", script, "sh", *COMMAND, "explain", "-"])).output.startswith(
        "line 3000001: No backend"
    )


def test_a_missing_file_is_named(capsys):
    assert main(["explain", "gone"]) == 2
    assert "Cannot read gone: No such file" in capsys.readouterr().err


@pytest.mark.parametrize(
    "arguments",
    [["fixes"], ["jobs", "."], ["resume", "."], ["explain", "/dev/null"]],
    ids=lambda it: it[0],
)
def test_a_closed_pipe_prints_no_traceback(arguments, tmp_path):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(
        [*COMMAND, *arguments], env=environment(), cwd=tmp_path, **pipes
    ) as child:
        child.stdout.close()
        assert (child.stderr.read(), child.wait()) == (b"", 141)


def test_ctrl_c_prints_no_traceback():
    pipes = {
        "stdin": subprocess.PIPE,
        "stderr": subprocess.PIPE,
        "preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    }
    with subprocess.Popen([*COMMAND, "explain", "-"], env=environment(), **pipes) as child:
        child.stdin.write(b"more than a pipe holds\n" * 100_000)
        child.send_signal(signal.SIGINT)
        assert (child.communicate()[1], child.returncode) == (b"", 130)


@pytest.mark.parametrize(
    "call, is_cured", [("torch.load(file)", True), ("torch.load(file, weights_only=True)", False)]
)
def test_only_the_callers_own_weights_only_stands_in_the_way_of_a_cure(explain, call, is_cured):
    """Sisyphus uses IPython, which shows torch's own value of that argument, and all locals."""
    frames = [
        "File /s/sisyphus/task.py:188, in Task.run(self)",
        f"File /recipe/own.py:39, in run()\n---> 39 {call}",
    ]
    frames += ["    name = 'value'"] * 200 + [
        "File /torch/serialization.py:1609, in load(f='a', weights_only=True)"
    ]
    log = "\n".join(
        ["UnpicklingError   Traceback (most recent call last)", *frames, REFUSED + NUMPY_VALUE]
    )
    assert ("`recipe_loads` cures it" in explain(log)[1]) == is_cured


@pytest.mark.parametrize("lead", ["Exception ignored in: <function f>\n", "Error in atexit\n"])
def test_an_error_on_the_way_out_does_not_hide_the_one_that_has_ended_the_job(explain, lead):
    later = traceback("KeyError: 'mine'", "/own.py f")
    assert "no backend for the CPU" in explain(CURED + lead + later)[1]
    assert "KeyError: 'mine' cause: It is not among" in explain(CURED + later)[1]


def test_only_the_frames_of_its_own_traceback_are_evidence(explain):
    elsewhere = traceback(f"RuntimeError: {NO_CPU_BACKEND}", "/own.py f")
    assert "a program's group" in explain(traceback("KeyError: 1") + elsewhere)[1]

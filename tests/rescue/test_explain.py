"""`returnn-dist-compat explain`, and how every command ends."""

import signal
import subprocess

import pytest
from support import NO_CPU_BACKEND, environment, new_python, passed, run

from returnn_dist_compat.cli import main
from returnn_dist_compat.rescue import logs
from returnn_dist_compat.rescue.errors import KNOWN_ERRORS

COMMAND = new_python("-m", "returnn_dist_compat")
RESET = "[rank1]: RuntimeError: [gloo/transport/tcp/pair.cc:534] Read error: Connection reset by peer\n"
TORCHRUN = "torch.distributed.elastic.multiprocessing.errors.ChildFailedError: \n"
TIMEOUT = "RuntimeError: Timed out waiting 1800000ms for recv operation to complete\n"


@pytest.fixture
def explain(tmp_path, capsys):
    def call(text):
        (tmp_path / "log").write_bytes(text.encode(errors="surrogateescape"))
        return main(["explain", str(tmp_path / "log")]), " ".join(capsys.readouterr().out.split())

    return call


@pytest.mark.parametrize(
    "error", [it for it in KNOWN_ERRORS if not (it.also_requires or it.raised_in)], ids=lambda it: it.cause
)
def test_every_symptom_leads_to_its_cause_and_its_way_out(explain, error):
    for symptom in error.symptoms:
        status, said = explain(f"first line\nRuntimeError: {symptom}\n")
        assert status == 0 and said.startswith("line 2: ") and error.cause in said
        assert f"`{error.fix}` cures it" in said if error.fix else error.advice in said
        assert f"{'keeps' if error.keeps_hash else 'changes'} the hash" in said


def test_it_looks_past_the_echoes_the_colours_and_the_prefixes(explain):
    coloured = (
        "[default0]:\x1b[31mRuntimeError\x1b[0m: No backend type \x1b[1massociated\x1b[0m with device type cpu\r\n"
    )
    status, said = explain(f"\udcff\n{RESET}{coloured}Weights only load failed\n{TORCHRUN}")
    assert status == 0 and said.startswith(f"line 3: [default0]:RuntimeError: {NO_CPU_BACKEND} cause: no backend")


@pytest.mark.parametrize("prefix", ["", "[rank0]: ", "[default0]:[rank0]: ", " 3: ", "[1,0]<stderr>:"])
def test_an_unknown_exception_comes_before_the_echoes_and_is_not_claimed(explain, prefix):
    status, said = explain(
        f"{RESET}  except ValueError:\n{prefix}torch.OutOfMemoryError: CUDA out of memory\n{TIMEOUT}{TORCHRUN}"
    )
    assert status == 1 and said.startswith("line 3: ") and "not among the errors" in said


def test_only_the_last_attempt_counts(explain):
    status, said = explain(f"Start Job: a\n{NO_CPU_BACKEND}\nStart Job: a\nall is well\n")
    assert status == 1 and "No error was found" in said


@pytest.mark.parametrize(
    "log, cause, keeps_hash",
    [
        (f"RETURNN starting up, version 1.20231003.1\n{TIMEOUT}{RESET}", "only rank 0 opens the dev set", False),
        (f"RETURNN starting up, version 1.20231119.3753\n{TIMEOUT}{RESET}", "RETURNN_DIST_COMPAT_TIMEOUT", True),
        ('File "/r/datasets/distrib_files.py", line 1\nAssertionError: <DistributeFilesDataset>', "trips an", False),
        ("DistStoreError: Timed out after 901 seconds waiting for clients.\nCmd: '--nnodes=2'", "no rendezvous", True),
    ],
)
def test_one_symptom_with_several_causes(explain, log, cause, keeps_hash):
    status, said = explain(log)
    assert status == 0 and cause in said and ("keeps the hash" in said) == keeps_hash


@pytest.mark.parametrize("offset", range(-30, 10, 7))
def test_a_symptom_is_found_wherever_a_line_without_end_is_cut(explain, monkeypatch, offset):
    monkeypatch.setattr(logs, "_CHUNK", 1000)
    monkeypatch.setattr(logs, "_CONTEXT", 1000)
    assert explain("\n" + "x" * (2000 + offset) + NO_CPU_BACKEND + "x" * 3000)[1].count("cause: no backend") == 1


def test_lines_that_differ_only_in_their_numbers_are_told_apart(explain):
    status, said = explain("KeyError: 'nccl2'\nKeyError: 'nccl'\nModuleNotFoundError: No module named 'h5py'")
    assert status == 0 and "line 2: KeyError: 'nccl'" in said
    assert "dm-tree, h5py" in explain("No module named 'h5py'")[1] and explain("No module named 'h6py'")[0] == 1


def test_a_gigabyte_from_standard_input_under_a_cap_on_memory():
    step = "ep 1 train, step 7, ctc_4 0.512, ce 0.134, num_seqs 24, max_size:time 2310, mem_usage:cuda 9.1GB"
    log = f"yes '{step}' | head -n 12000000; echo '{NO_CPU_BACKEND}'"
    script = f'{{ {log}; }} | {{ ulimit -v 200000 && exec "$@"; }}'
    assert passed(run(["sh", "-c", script, "sh", *COMMAND, "explain", "-"])).output.startswith(
        "line 12000001: No backend"
    )


def test_a_missing_file_is_named(capsys):
    assert main(["explain", "gone"]) == 2 and "Cannot read gone: No such file" in capsys.readouterr().err


@pytest.mark.parametrize(
    "arguments", [["fixes"], ["jobs", "."], ["resume", "."], ["explain", "/dev/null"]], ids=lambda it: it[0]
)
def test_a_closed_pipe_prints_no_traceback(arguments, tmp_path):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([*COMMAND, *arguments], env=environment(), cwd=tmp_path, **pipes) as child:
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

"""Which of several errors in a log has ended the job, and where it stands."""

import io

import pytest
from support import NO_CPU_BACKEND
from support.job_folders import CURED, START, traceback

from returnn_dist_compat.rescue import logs
from returnn_dist_compat.rescue.events import CONTEXT
from returnn_dist_compat.sisyphus.banner import Banner

BACKEND = f"RuntimeError: {NO_CPU_BACKEND}"
MEMORY = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB"
RESET = "RuntimeError: [gloo/transport/tcp/pair.cc:534] Read error: Connection reset by peer"
LIMIT = "slurmstepd: error: *** JOB 7 ON cn-03 CANCELLED AT 2026-01-01 DUE TO TIME LIMIT ***\n"
PREEMPTED = LIMIT.replace("TIME LIMIT", "PREEMPTION")


def of(rank, error):
    return traceback(error, prefix=f"[default{rank}]:")


def step(rank):
    return f"[default{rank}]:ep 1 train, step 10, ce 0.5\n"


def read(*parts):
    return logs.read_log(io.BytesIO("".join(parts).encode()))


@pytest.mark.parametrize(
    "parts, cause",
    [
        ([of(0, MEMORY), LIMIT], MEMORY),  # it has hung after the error
        ([LIMIT, of(0, MEMORY)], "TIME LIMIT"),
        ([of(0, MEMORY), PREEMPTED], "PREEMPTION"),
        ([LIMIT, of(0, MEMORY), PREEMPTED], "PREEMPTION"),
        ([of(1, MEMORY), of(0, BACKEND)], MEMORY),
        ([of(0, MEMORY), of(1, BACKEND), of(0, MEMORY)], BACKEND),  # rank 0 has survived its first
        ([of(0, MEMORY), of(0, RESET), of(1, BACKEND)], BACKEND),
        ([of(0, MEMORY), of(0, RESET)], MEMORY),
        ([of(0, BACKEND), step(0), of(0, MEMORY), step(0), of(1, RESET)], MEMORY),
        ([traceback(MEMORY), of(0, BACKEND)], BACKEND),  # a line without a label may be rank 0's
        ([of(0, MEMORY), step(1)], MEMORY),
    ],
)
def test_of_several_errors_the_one_that_has_ended_the_job_is_named(parts, cause):
    assert cause in read(*parts).cause.line


@pytest.mark.parametrize("filler", [0, 2 * CONTEXT])
def test_a_caught_error_at_the_end_of_a_chunk_is_not_the_cause(monkeypatch, filler):
    first = "text\n" * (filler // 5) + of(0, MEMORY)
    monkeypatch.setattr(logs, "_CHUNK", len(first) - 1)
    assert MEMORY in read(first, step(1)).cause.line
    assert read(first, step(0)).cause is None


@pytest.mark.parametrize("chunk", [100, 1000, 100_000])
def test_the_lines_number_counts_from_the_start_of_the_file(monkeypatch, chunk):
    monkeypatch.setattr(logs, "_CHUNK", chunk)
    log = (START + of(0, MEMORY) + step(0) * 40) * 3 + of(0, BACKEND)
    assert read(log, step(1) * 3).cause.line_number == log.count("\n")


def test_the_banner_is_that_of_the_last_attempt():
    old, new = (Banner(release, True, True) for release in ("0.3.0", "0.4.0"))
    assert read(old.line(), CURED, new.line(), CURED).banner == new
    assert read(old.line(), CURED, "text\n" * 300, CURED).banner is None


def test_slurms_last_words_name_the_node():
    assert read(LIMIT).node == "cn-03"


def test_a_traceback_without_its_first_line_is_still_evidence():
    frames = traceback(BACKEND, "/setup/own.py run").partition("\n")[2]
    assert read(frames).cause.is_below("own.py")


def watchdog(rank, number, kind, size=8):
    work = f"WorkNCCL(SeqNum={number}, OpType={kind}, NumelIn={size}, NumelOut=8)"
    return f"[rank{rank}]:[Rank {rank}] Watchdog caught collective operation timeout: {work}\n"


def out_of_memory(allocated, *frames):
    figures = f"(GPU 0; 11.17 GiB total capacity; {allocated} already allocated; 17.19 MiB free)"
    return traceback(
        f"RuntimeError: CUDA out of memory. Tried to allocate 20.00 MiB {figures}", *frames
    )


DESERIALIZE = "/torch/serialization.py _cuda_deserialize"
CANCELLED = "slurmstepd: error: *** STEP 10.0 ON node1 CANCELLED AT 2024-01-01T12:00:00 ***\n"
SIGNAL = "torch.distributed.elastic.multiprocessing.api.SignalException: Process 70 got signal: "
NO_LOOP = "RuntimeError: There is no current event loop in thread 'MainThread'."
LOADER = "/s/sisyphus/loader.py __init__"


@pytest.mark.parametrize(
    "log, name",
    [
        (out_of_memory("962.69 MiB", DESERIALIZE), "onto which this one loads a checkpoint"),
        (out_of_memory("10.5 GiB", DESERIALIZE), "this process needs more"),
        (out_of_memory("7.00 GiB"), "by this process or by others"),
        ("OutOfMemoryError: CUDA out of memory", "by this process or by others"),
        (watchdog(7, 900, "BROADCAST") + watchdog(3, 900, "ALLREDUCE"), "different collectives"),
        (watchdog(7, 9, "ALLREDUCE") + watchdog(3, 9, "ALLREDUCE", 4), "different collectives"),
        (watchdog(7, 900, "BROADCAST") + watchdog(3, 901, "ALLREDUCE"), "never came"),
        (watchdog(7, 900, "ALLREDUCE") + watchdog(3, 900, "ALLREDUCE"), "never came"),
        (watchdog(7, 900, "SEND") + watchdog(3, 900, "RECV"), "never came"),
        (watchdog(7, 900, "ALLREDUCE") + CANCELLED, "never came"),
        (traceback(NO_LOOP, LOADER, "/lib/python3.12/asyncio/events.py get"), "has unset"),
        (traceback(NO_LOOP, LOADER, "/lib/python3.14/asyncio/events.py get"), "Python 3.14 makes"),
        (traceback(NO_LOOP, LOADER), "3.14 or later, or else"),
        (f" 40%|##\r 41%|## [35:12]{CANCELLED}{traceback(SIGNAL + '15')}", "someone has cancelled"),
        (traceback(BACKEND) + CANCELLED, "no backend"),
        (CANCELLED + LIMIT, "time limit"),
        (SIGNAL + "1", "SIGHUP"),
        (traceback(SIGNAL + "15"), "told to stop"),
        (traceback(BACKEND) + traceback(SIGNAL + "15"), "no backend"),
        (
            "terminate called after throwing an instance of 'gloo::IoException'\n"
            "  what():  [pair.cc:799] connect [127.0.1.1]:3000: Connection refused",
            "on loopback",
        ),
        ("Error while creating shared memory segment /dev/shm/nccl-abcdef (size 7340384)", "NCCL"),
        ("ImportError: /lib/libtorch_cuda.so: undefined symbol: ncclCommResume", "too old"),
        ("OSError: AF_UNIX path too long", "TMPDIR"),
        ("RuntimeError: Expected to mark a variable ready only once.", "reentrant"),
    ],
)
def test_a_cause_is_named_only_as_far_as_the_log_supports_it(log, name):
    assert name in read(log).cause.error.name


def test_an_argument_verbose_of_another_function_is_unknown():
    error = "TypeError: mine() got an unexpected keyword argument 'verbose'"
    assert read(traceback(error)).cause.error is None

"""RETURNN's own start of the process group, on real torch and real ranks."""

import json
import re
from pathlib import Path

import pytest
from support import (
    COMBINED,
    NEW,
    NO_NCCL,
    OLD,
    RELEASES,
    ROOT,
    STOCK,
    TESTS,
    failed,
    passed,
    python,
    ranks,
    run,
    torch_version,
    torchrun,
)
from support.stand_in import ORIGINAL_ERROR

PROGRAMS = Path(__file__).with_name("programs")
pytestmark = pytest.mark.torch
GROUP = TESTS / "support/shared/returnn_group.py"
RANK = TESTS / "cluster/programs/host_rank.py"


@pytest.mark.parametrize("options", [{}, {"backend": "nccl"}], ids=["no backend", "nccl"])
def test_the_original_error_is_gone_and_cuda_stays_on_nccl(options):
    if options or torch_version() >= (2, 6):
        stock = ranks(python(GROUP, "gpu", options), STOCK, OLD)
        failed(stock, ORIGINAL_ERROR)
    for rank, result in enumerate(passed(ranks(python(GROUP, "gpu", options), returnn=OLD))):
        assert f"backend={COMBINED} cuda_on_nccl=True" in result.output
        asked = "'nccl'" if options else "no backend"
        acted = "the fix `backend` has acted: " * bool(options or torch_version() >= (2, 6))
        assert result.ours == [
            f"returnn_dist_compat: {acted}rank {rank} asked for {asked}, uses '{COMBINED}': "
            "gloo serves CPU tensors, and NCCL serves CUDA tensors"
        ]


@pytest.mark.parametrize("version", [RELEASES[0], RELEASES[1], NEW])
def test_the_oldest_and_the_newest_constructors_are_steered(version):
    for result in passed(ranks(python(GROUP, "gpu", {}), returnn=version)):
        assert f"backend={COMBINED} cuda_on_nccl=True" in result.output
        assert len(result.ours) == 1


def test_the_new_default_runs_on_a_host_without_a_gpu_with_a_warning():
    failed(ranks(python(GROUP, "cpu", {}), STOCK, NEW), NO_NCCL)
    for result in passed(ranks(python(GROUP, "cpu", {}), returnn=NEW)):
        assert "backend=gloo " in result.output
        assert "warning: " in result.ours[0]


@pytest.mark.parametrize(
    "version, env, more", [(RELEASES[0], {}, {"device": "cpu"}), (OLD, {"PT_DEVICE": "cpu"}, {})]
)
def test_the_cpu_device_gets_bare_gloo_on_a_gpu_host_with_a_warning(version, env, more):
    result = passed(ranks(python(GROUP, "gpu", {"backend": "nccl"}, more), env, version, size=1))[0]
    assert "backend=gloo cuda_on_nccl=False" in result.output
    assert "warning" in result.ours[0]


def test_the_variable_overrides_even_a_bad_request():
    env = {"RETURNN_DIST_COMPAT_BACKEND": " Gloo "}
    result = passed(ranks(python(GROUP, "gpu", {"backend": "gloo,nccl"}), env, OLD, size=1))[0]
    assert "backend=gloo " in result.output
    assert "RETURNN_DIST_COMPAT_BACKEND is 'Gloo'" in result.ours[0]


def test_resolve_backend_gives_the_choice_and_its_reason():
    code = PROGRAMS / "resolve_backend.py"
    assert passed(run(python(code))).ours == []


def test_other_arguments_pass_through_and_other_callers_are_untouched():
    code = PROGRAMS / "other_callers.py"
    assert len(passed(ranks(python(code), returnn=NEW, size=1))[0].ours) == 1


@pytest.mark.parametrize(
    "order", ["returnn_dist_compat, returnn_group", "returnn_group, returnn_dist_compat"]
)
def test_a_plain_import_works_before_and_after_returnn(order, bare_python):
    code = (
        f"import {order}; returnn_group.start('gpu', dict(backend='nccl')); "
        "returnn_group.check_collectives()"
    )
    command = [bare_python, "-c", f"import sys; sys.path.append({str(ROOT)!r}); {code}"]
    assert len(passed(ranks(command, returnn=OLD, size=1))[0].ours) == 1


WORKER = PROGRAMS / "data_worker.py"


def test_a_backend_key_no_longer_kills_data_workers():
    failed(ranks(python(WORKER), STOCK, OLD, size=1), "The keys {'backend'} were not read")
    assert passed(ranks(python(WORKER), returnn=OLD, size=1))[0].acted[1:] == ["data_workers"]


def test_a_plain_import_in_the_rank_alone_reaches_its_workers(forked_bare_python):
    failed(ranks([forked_bare_python, WORKER], returnn=OLD, size=1), "were not read")
    passed(ranks([forked_bare_python, WORKER, ROOT], returnn=OLD, size=1))


def test_the_workers_of_an_older_returnn_do_not_join_the_group_again():
    older = "1.20250207.143045"
    failed(
        ranks(python(WORKER), STOCK, older, size=1),
        re.compile("(?i)address already in use|TimeoutError"),
    )
    for result in passed(ranks(python(WORKER), returnn=older)):
        assert result.acted[1:] == ["data_workers"]


REFUSALS = PROGRAMS / "refusals.py"


def refusals(*cases):
    """What rank 1 of 2 raises for each (options, config, environment).

    It is alone: had it waited, it would hang.
    """
    env = {"RANK": 1, "WORLD_SIZE": 2}
    (result,) = passed(ranks(python(REFUSALS, json.dumps(cases)), env, OLD, size=1, timeout=60))
    lines = [line for line in result.output.splitlines() if line.startswith("refused:")]
    assert len(lines) == len(cases)
    return lines


def test_bad_input_is_refused_before_any_wait():
    values = ["gloo,nccl", "gpu:nccl", "cpu:nccl", "cuda:nccl,cuda:gloo", "ncll", 3, "torch"]
    *lines, top_level = refusals(
        *(({"backend": value}, {}, {}) for value in values), ({}, {"backend": "nccl"}, {})
    )
    for value, line in zip(values, lines):
        assert f"{value!r} is no valid torch backend" in line
        assert "RETURNN_DIST_COMPAT_BACKEND" in line
    assert "top-level `backend` of the config is 'nccl'" in top_level


def test_a_start_without_torchrun_says_to_use_it():
    unset = dict.fromkeys(
        "RANK WORLD_SIZE MASTER_ADDR MASTER_PORT LOCAL_RANK LOCAL_WORLD_SIZE".split()
    )
    plain, mpirun, srun, partly = refusals(
        ({}, {}, unset),
        ({}, {}, {**unset, "OMPI_COMM_WORLD_SIZE": "2"}),
        ({}, {}, {**unset, "SLURM_STEP_ID": "0", "PMI_SIZE": "2"}),
        ({}, {}, {"LOCAL_WORLD_SIZE": None}),
    )
    assert "without a launcher" in plain
    assert "by mpirun" in mpirun
    assert "by srun" in srun
    assert "lacks LOCAL_WORLD_SIZE." in partly
    assert all("Use torchrun" in line for line in (plain, mpirun, srun, partly))


def test_torchs_own_errors_come_through():
    unset = dict.fromkeys("RANK WORLD_SIZE MASTER_ADDR MASTER_PORT".split())
    no_mpi, bad_port = refusals(({"backend": "mpi"}, {}, unset), ({}, {}, {"MASTER_PORT": "http"}))
    assert "MPI built in" in no_mpi
    assert "invalid literal for int()" in bad_port


def test_a_torch_backend_as_the_engine_is_explained_without_torch_distributed_too():
    code = """
        from returnn.config import Config
        from returnn.util.basic import BackendEngine
        BackendEngine.select_engine(config=Config({"backend": "nccl"}))
    """
    assert failed(run(python(code), STOCK, OLD)).output.endswith("KeyError: 'nccl'\n")
    failed(run(python(code), returnn=OLD), 'Write backend = "torch"')


@pytest.mark.skipif(
    torch_version() < (2, 1), reason="torch 2.0 does not know the devices of a plug-in"
)
def test_a_plug_in_for_the_gpu_gets_gloo_beside_it():
    code = PROGRAMS / "plug_in.py"
    passed(ranks(python(code), returnn=OLD))


def test_a_group_started_past_our_seam_gets_gloo_afterwards():
    code = PROGRAMS / "past_our_seam.py"
    failed(ranks(python(code), STOCK, OLD), ORIGINAL_ERROR)
    for result in passed(ranks(python(code), returnn=OLD)):
        assert len(result.ours) == 1
        assert "starts its process group in a new way" in result.ours[0]


def test_a_rank_without_a_gpu_stops_all_ranks_of_one_host():
    env = [{"HOST": "gpu", "BACKEND": "nccl"}, {"HOST": "cpu", "BACKEND": "nccl"}]
    failed(ranks(python(RANK), [{**STOCK, **it} for it in env], NEW, grace=1)[1], NO_NCCL)
    failed(ranks(python(RANK), env, NEW), "ClusterError: The ranks would use different backends")


@pytest.mark.skipif(
    torch_version() < (2, 3), reason="this torch cannot tell that a peer has gone on"
)
def test_a_rank_without_a_gpu_does_not_join_a_peer_that_lacks_the_package():
    results = ranks(python(RANK), [{**STOCK, "HOST": "gpu"}, {"HOST": "cpu"}], NEW, grace=1)
    failed(results[1], "ClusterError: Rank 1 cannot use NCCL", "a peer may be using it")


@pytest.mark.parametrize("stock_rank", [0, 1])
def test_one_host_starts_when_only_some_ranks_have_the_package(stock_rank):
    soon = {"TIMEOUT": 20} if torch_version() < (2, 3) else {}  # which waits for half the timeout
    env = [STOCK if rank == stock_rank else soon for rank in (0, 1)]
    assert (
        "goes on without the preflight check"
        in passed(ranks(python(RANK), env, NEW, timeout=100))[1 - stock_rank].ours[1]
    )


@pytest.mark.waits
@pytest.mark.waits
def test_a_restart_on_one_host_does_not_meet_the_first_attempts_addresses():
    command = torchrun("--max-restarts=1", "--monitor-interval=0.2", RANK)
    env = {"CRASH_ONCE": 1, "LATE_ON_RESTART": 2}
    if torch_version() >= (2, 6):
        # Which of two ranks calls the other depends on their ports, so not every restart fails.
        def has_failed(outputs):
            return "connectFullMesh failed" in outputs[0] or "Connection refused" in outputs[0]

        def is_stale(_):
            result = run(command, {**STOCK, **env, "TIMEOUT": 8}, NEW, until=has_failed, timeout=60)
            return has_failed([result.output])

        assert any(map(is_stale, range(12)))
    result = passed(run(command, env, NEW))
    assert result.output.count("group works") == 4
    assert not any("warning" in line for line in result.ours)


@pytest.mark.parametrize("visible", ["0,1", "GPU-5a6b"])
def test_a_job_whose_gpus_have_failed_stops_and_names_the_way_on(visible):
    command, env = (
        python(GROUP, "lost", {"backend": "nccl"}, {"device": "cpu"}),
        {"CUDA_VISIBLE_DEVICES": visible},
    )
    failed(
        ranks(command, env, OLD),
        "ClusterError",
        f"={visible}), but torch sees none",
        "COMPAT_BACKEND=gloo",
    )
    passed(ranks(command, {**env, "RETURNN_DIST_COMPAT_BACKEND": "gloo"}, OLD, size=1))


def test_ranks_meet_though_others_hold_their_first_ports(tmp_path):
    passed(run(python(TESTS / "cluster/programs/taken_port.py", tmp_path)))


def test_ranks_meet_though_one_answers_the_greeting_late(tmp_path):
    passed(run(python(TESTS / "cluster/programs/stalled_rank.py", tmp_path)))


@pytest.mark.parametrize("version", [RELEASES[0], OLD, NEW])
def test_the_timeout_variable_holds_on_every_returnn(version):
    command = python(PROGRAMS / "slow_rank_0.py")
    result = ranks(command, {"RETURNN_DIST_COMPAT_TIMEOUT": " 20 "}, version)[1]
    assert passed(result).output.endswith("timeout 20.0\n")


@pytest.mark.waits
def test_a_rank_that_waits_for_longer_than_the_timeout_dies_and_a_bad_value_is_named():
    command = python(PROGRAMS / "slow_rank_0.py", 12)
    failed(
        ranks(command, {"RETURNN_DIST_COMPAT_TIMEOUT": 8}, OLD, grace=0)[1],
        "Timed out waiting 8000ms",
    )
    failed(
        ranks(command, {"RETURNN_DIST_COMPAT_TIMEOUT": "2h"}, OLD, size=1),
        "TIMEOUT is '2h', and must be a number",
    )

"""`all` and `ensure_cpu_backend`, for programs that are not RETURNN. NCCL is a STAND-IN."""

import re
import sys
from pathlib import Path
from signal import SIGABRT, SIGALRM, SIGSEGV

import pytest
from support import (
    ALL,
    COMBINED,
    NO_NCCL,
    OLD,
    STOCK,
    failed,
    new_python,
    passed,
    python,
    ranks,
    torch_version,
)
from support.stand_in import ORIGINAL_ERROR

PROGRAMS = Path(__file__).with_name("programs")
pytestmark = pytest.mark.torch


def program(name, *arguments):
    return python(PROGRAMS / f"{name}.py", *arguments)


def test_without_all_nothing_outside_returnn_is_touched():
    results = failed(ranks(program("sums", "nccl")), ORIGINAL_ERROR)
    assert [result.ours for result in results] == [[], []]


def test_a_program_may_end_right_after_a_cpu_collective():
    command = new_python(PROGRAMS / "ends_at_once.py")
    # Python then blocks a thread that asks for the GIL, and gloo waits for it.
    hangs = sys.version_info >= (3, 13, 8)
    on_stock = ranks([*command, "cpu", "gloo"], STOCK)
    assert -on_stock[0].code in ([SIGALRM] if hangs else [SIGABRT, SIGSEGV])
    for host in ("gpu", "cpu"):
        passed(ranks([*command, host, "nccl"], ALL))


def test_every_group_gets_the_cpu_however_it_is_made():
    passed(ranks(program("every_kind_of_group"), timeout=60))


@pytest.mark.skipif(
    torch_version() < (2, 1), reason="torch 2.0 chooses the barrier's device in C++"
)
@pytest.mark.parametrize("env", [STOCK, ALL], ids=["as on stock", "so with the hook"])
def test_an_nccl_program_behaves_the_same(env):
    passed(ranks(program("nccl_as_before"), env, size=1))


@pytest.mark.skipif(torch_version() < (2, 5), reason="needs `device_id`")
def test_the_timeout_and_the_device_id_hold():
    passed(ranks(program("timeout_and_device"), ALL))


@pytest.mark.skipif(
    not ((2, 6) <= torch_version() <= (2, 8) or torch_version() >= (2, 16)),
    reason="no stand-in splits here",
)
def test_split_groups_get_the_cpu():
    """Device meshes make their groups so where `device_id` was given."""
    passed(ranks(program("split_groups"), ALL))


def test_without_nccl_a_request_for_it_gets_gloo_and_one_warning():
    failed(ranks(program("without_nccl"), STOCK, size=1), NO_NCCL)
    for result in passed(ranks(program("without_nccl"), ALL)):
        assert len(result.ours) == 1
        assert "warning: " in result.ours[0]
        assert "uses 'gloo'" in result.ours[0]
        assert "nccl backend" not in result.output  # torch's own warning


@pytest.mark.parametrize("backend", ["nccl", COMBINED])
def test_one_rank_without_a_gpu_stops_all_ranks_even_on_one_host(backend):
    results = ranks(program("sums", backend), [{**ALL, "HOST": "cpu"}, ALL], timeout=60)
    failed(results, "ClusterError: The ranks would use different backends")


def test_a_programs_own_gloo_and_its_own_mistakes_are_left_to_torch():
    assert passed(ranks(program("own_gloo"), ALL, size=1))[0].ours == []


def test_a_peer_without_the_package_leaves_the_job_running_on_nccl():
    assert (
        "goes on without a backend for CPU tensors"
        in passed(ranks(program("beside_a_stock_peer"), [STOCK, ALL]))[1].ours[-1]
    )


@pytest.mark.parametrize(
    "envs, why",
    [
        ([{"GLOO_SOCKET_IFNAME": "nowhere"}], "Unable to find address for: nowhere"),
        ([{}, {"GLOO_SOCKET_IFNAME": "ib0"}], "there is no interface 'ib0'"),
    ],
    ids=["one rank", "one rank of two"],
)
def test_where_gloo_cannot_start_an_nccl_program_goes_on_with_one_warning(envs, why):
    for result in passed(
        ranks(program("nccl_only"), [{**ALL, **env} for env in envs], size=len(envs))
    ):
        (line,) = result.ours
        assert "goes on without a backend for CPU" in line
        assert why in line
        assert "RETURNN_DIST_COMPAT=0 switches" in line


@pytest.mark.skipif(
    torch_version() < (2, 6), reason="needs torch's FakeProcessGroup for a backend without sockets"
)
def test_200_subgroups_leave_the_program_its_open_files():
    results = passed(ranks(program("many_subgroups"), ALL, size=3))
    (served,) = {re.search(r"with gloo: (\d+)", result.output)[1] for result in results}
    assert 10 < int(served) < 200
    assert all(
        sum("warning" in line and "ulimit -n" in line for line in result.ours) == 1
        for result in results
    )


def test_ensure_cpu_backend_adds_gloo_to_a_running_group():
    assert [
        it.ours
        for it in passed(
            ranks(program("ensure_cpu_backend"), {"ORIGINAL_ERROR": ORIGINAL_ERROR}, timeout=60)
        )
    ] == [[], []]


@pytest.mark.skipif(
    torch_version() != (2, 1), reason="only torch 2.1 registers MPI for the CPU alone"
)
@pytest.mark.parametrize("env", [ALL, {"VIA_RETURNN": 1}], ids=["all", "RETURNN"])
def test_mpi_serves_cuda_on_torch_2_1(env):
    failed(
        ranks(program("mpi"), {**env, **STOCK}, OLD, size=1),
        "No backend type associated with device type cuda",
    )
    passed(
        ranks(
            program("mpi"), {**env, "RANK": 0, "MASTER_ADDR": None, "WORLD_SIZE": None}, OLD, size=1
        )
    )

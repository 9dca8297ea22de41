"""Jobs across two real hosts, with and without the package."""

import time
from pathlib import Path

import pytest
from support import ALL, NEW, STOCK, TESTS, failed, passed, python, torch_version
from support.cluster import IPV4, IPV6
from support.training import NO_WORKERS, dev_error, write_config

PROGRAMS = Path(__file__).with_name("programs")
pytestmark = [pytest.mark.torch, pytest.mark.cluster]
RANK = PROGRAMS / "host_rank.py"
SOON = {**STOCK, "TIMEOUT": 10}  # or stock would wait for hours
# The newest RETURNN starts a watchdog and terminates it at once. Up to Python 3.9 the child can
# still have its parent's signal handler by then, survive, and abort the rank.
NO_WATCHDOG = """
import contextlib, sys, returnn.torch.util.diagnose_gpu as _diagnosis
if sys.version_info < (3, 10):
    _diagnosis.timeout = contextlib.nullcontext
"""


def breaks_on_stock(cluster, *env, text):
    """Stops at the first sign of the error, as the other rank would hang."""
    env = [{**SOON, **each} for each in env or ({}, {})]
    results = cluster.ranks(
        python(RANK), env, NEW, until=lambda outputs: any(text in it for it in outputs)
    )
    assert any(text in result.output for result in results)
    assert not any("group works" in it.output for it in results)


def error_for(address):
    """What gloo says when it cannot connect there.

    In torch 2.1 to 2.6 it does not name the address.
    """
    return "connectFullMesh failed" if (2, 1) <= torch_version() < (2, 8) else address


def hangs_on_stock(cluster):
    """Whether the ranks have not got through, 8 seconds after both have arrived."""
    since = []

    def long_enough(outputs):
        since.extend([time.monotonic()] * all("arrived" in output for output in outputs))
        return since and since[-1] - since[0] > 8

    results = cluster.ranks(python(RANK), STOCK, NEW, until=long_enough)
    if [result.code for result in results] == [0, 0]:
        return False
    for code, output in results:  # each was still waiting when we killed it, and had not crashed
        assert code is None and "arrived" in output and "Traceback" not in output, output
    return True


def the_same_error(results):
    errors = {
        line
        for result in failed(results, "ClusterError")
        for line in result.ours
        if ": error: " in line
    }
    assert len(errors) == 1
    return errors.pop()


def test_a_training_across_hosts_whose_names_resolve_to_loopback(cluster, tmp_path):
    cluster.resolve("127.0.1.1", "127.0.1.1")
    breaks_on_stock(cluster, text=error_for("127.0.1.1"))
    config = write_config(tmp_path, "nccl", NO_WORKERS + NO_WATCHDOG)
    # MASTER_ADDR is the master's name, which is loopback on the master itself.
    results = passed(
        cluster.torchrun("-m", "returnn", config, returnn=NEW, master="alpha", cwd=tmp_path)
    )
    for rank, result in enumerate(results):
        assert (
            f"rank {rank} sets GLOO_SOCKET_IFNAME=eth0 ({IPV4[rank]}), because the name"
            in result.ours[1]
        )
    assert dev_error(tmp_path) < 0.05


def test_names_that_do_not_resolve(cluster):
    cluster.resolve(None, None)
    breaks_on_stock(cluster, text=error_for("127.0.0.1"))
    for result in passed(cluster.ranks(python(RANK), returnn=NEW)):
        assert "resolves to no address of this host" in result.ours[1]


@pytest.mark.parametrize("cluster", [IPV6], indirect=True)
def test_ipv6(cluster):
    cluster.resolve(IPV6[0], "127.0.1.1", real=IPV6)
    healthy, mended = passed(cluster.ranks(python(RANK), returnn=NEW, master=IPV6[0]))
    assert len(healthy.ours) == 1
    assert f"GLOO_SOCKET_IFNAME=eth0 ({IPV6[1]})" in mended.ours[1]


def test_a_users_interface_stands_and_a_wrong_one_lists_the_real_ones(cluster):
    cluster.resolve("127.0.1.1", "127.0.1.1")
    env = [{"GLOO_SOCKET_IFNAME": "eth0"}, {"GLOO_SOCKET_IFNAME": "^lo"}]
    breaks_on_stock(cluster, *env, text="Unable to find address for: ^lo")
    error = the_same_error(cluster.ranks(python(RANK), env, NEW))
    assert "on beta (rank 1)" in error
    assert f"no interface '^lo'; it has lo (127.0.0.1), eth0 ({IPV4[1]})" in error
    assert [len(result.ours) for result in passed(cluster.ranks(python(RANK), env[0], NEW))] == [
        1,
        1,
    ]


def test_a_host_that_lost_its_gpu_stops_every_rank_with_one_message(cluster):
    env = [{"HOST": "gpu"}, {"HOST": "cpu", "LATE": 3}]
    stock = cluster.torchrun(RANK, env=[{**SOON, **it} for it in env], returnn=NEW, grace=3)
    assert "beta" not in failed(stock)[0].output  # the healthy host is not told who is at fault
    for results in (
        cluster.torchrun(RANK, env=env, returnn=NEW),
        cluster.ranks(python(RANK), env, NEW),
    ):
        error = the_same_error(results)
        assert "alpha (rank 0) would use 'cpu:gloo,cuda:nccl'" in error
        assert "beta (rank 1) would use 'gloo' (" in error


@pytest.mark.waits
def test_a_firewall_is_named_with_hosts_and_addresses(cluster):
    cluster.firewall(0)
    cluster.firewall(1)
    assert hangs_on_stock(cluster)
    error = the_same_error(cluster.torchrun(RANK, returnn=NEW))
    assert f"alpha (rank 0, {IPV4[0]}) cannot reach beta (rank 1) at {IPV4[1]}" in error
    assert "RETURNN_DIST_COMPAT=0" in error


@pytest.mark.parametrize("host", [0, 1])
@pytest.mark.waits
def test_a_firewall_on_one_host_stops_the_job_only_if_it_stops_gloo(cluster, host):
    cluster.firewall(host)
    hooked = cluster.ranks(python(RANK), returnn=NEW)
    assert all(f"at {IPV4[host]} (no answer)" in result.ours[1] for result in hooked)
    assert [result.code == 0 for result in hooked] == [not hangs_on_stock(cluster)] * 2


def test_a_name_on_the_wrong_network(cluster):
    for host in (0, 1):  # such as a management network, to which no cable leads
        cluster.ip(host, f"address add 192.168.{host}.1/32 dev lo")
    cluster.resolve("192.168.0.1", "192.168.1.1")
    breaks_on_stock(cluster, text="unreachable")
    assert "at 192.168.1.1 (Network is unreachable)" in the_same_error(
        cluster.ranks(python(RANK), returnn=NEW)
    )


@pytest.mark.parametrize("stock_rank", [0, 1])
def test_a_peer_without_the_package_is_not_waited_for(cluster, stock_rank):
    if not stock_rank:
        cluster.resolve(IPV4[0], "127.0.1.1")  # which the rank can mend alone
    soon = {"TIMEOUT": 20} if torch_version() < (2, 3) else {}  # which waits for half the timeout
    env = [STOCK if rank == stock_rank else soon for rank in (0, 1)]
    result = passed(cluster.ranks(python(RANK), env, NEW, timeout=100))[1 - stock_rank]
    why = "goes on without the preflight check" if soon else f"rank {stock_rank} did not take part"
    assert why in result.ours[1]
    assert len(result.ours) == 3 - stock_rank


def test_the_check_can_be_switched_off_alone(cluster):
    env = {"RETURNN_DIST_COMPAT_PREFLIGHT": " Off", "GLOO_SOCKET_IFNAME": "nowhere", "TIMEOUT": 10}
    for result in failed(cluster.ranks(python(RANK), env, NEW), "Unable to find address"):
        assert len(result.ours) == 1
        assert "asked for" in result.ours[0]


def test_a_torchrun_restart_finds_the_keys_of_the_first_attempt(cluster):
    cluster.resolve("127.0.1.1", "127.0.1.1")
    # So that rank 1 comes back to a stale meeting.
    env = [
        {"CRASH_ONCE": 1, "LATE": 2},
        {"CRASH_ONCE": 1},
    ]
    for result in passed(
        cluster.torchrun("--max-restarts=1", "--monitor-interval=0.2", RANK, env=env, returnn=NEW)
    ):
        assert result.output.count("group works") == 2
        assert not any("warning" in line for line in result.ours)


def test_a_leftover_loopback_interface_stops_every_rank_by_name(cluster):
    env = {"GLOO_SOCKET_IFNAME": "lo"}
    breaks_on_stock(cluster, env, env, text=error_for("127.0.0.1"))
    error = the_same_error(cluster.ranks(python(RANK), env, NEW))
    assert "loopback" in error
    assert "on alpha (rank 0), beta (rank 1), GLOO_SOCKET_IFNAME is 'lo'" in error


def test_a_link_local_address_is_tried_with_its_scope(cluster):
    # A second cable, whose ends have the same number on both hosts, as gloo needs.
    for host in (0, 1):
        cluster.ip(host, "link add link eth0 name near0 index 77 type macvlan mode bridge")
        cluster.ip(host, "link set near0 addrgenmode none")
        cluster.ip(host, f"address add fe80::{host + 1}/64 nodad dev near0")
        cluster.ip(host, "link set near0 up")
    env = {"GLOO_SOCKET_IFNAME": "near0"}
    assert [len(result.ours) for result in passed(cluster.ranks(python(RANK), env, NEW))] == [1, 1]
    cluster.ip(1, "link set near0 down")
    cluster.ip(1, "link delete near0")
    cluster.ip(1, "link add near0 index 77 type veth peer name nowhere")
    cluster.ip(1, "link set near0 addrgenmode none")
    cluster.ip(1, "address add fe80::2/64 nodad dev near0")
    for name in ("near0", "nowhere"):
        cluster.ip(1, f"link set {name} up")
    assert "cannot reach beta (rank 1) at fe80::2%77" in the_same_error(
        cluster.ranks(python(RANK), env, NEW)
    )


NCCL_ONLY = TESTS / "any_program/programs/nccl_only.py"


def test_another_program_goes_on_with_nccl_alone_where_gloo_cannot_connect(cluster):
    cluster.firewall(0)
    cluster.firewall(1)
    for result in passed(cluster.ranks(python(NCCL_ONLY), ALL)):
        assert "cannot reach" in result.ours[0]
        assert "RETURNN_DIST_COMPAT=0 switches" in result.ours[0]


def test_another_program_goes_on_with_nccl_alone_where_gloo_would_listen_on_loopback(cluster):
    for result in passed(cluster.ranks(python(NCCL_ONLY), {**ALL, "GLOO_SOCKET_IFNAME": "lo"})):
        assert len(result.ours) == 1
        assert "would listen on loopback" in result.ours[0]

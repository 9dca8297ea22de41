"""The check across hosts, with SIMULATED ranks on a real store."""

import pickle
import time
from datetime import timedelta

import pytest
from support import COMBINED, failed, passed, python, run, simulated, torch_version

from returnn_dist_compat import meeting, network, preflight, verdicts
from returnn_dist_compat.backend import Choice


def one_token(results):
    assert len(set(results)) == 1 and isinstance(results[0], str), results
    return results[0]


def plain_check(stores, rank, seconds=1800):
    return preflight.check(stores[rank], rank, len(stores), Choice("gloo", "why"), timedelta(seconds=seconds))


def test_the_traffic_for_each_rank_does_not_grow_with_the_ranks():
    per_rank = []
    for size in (40, 120):  # both beyond the 17 hosts up to which all pairs are tried
        stores = simulated.clients(size)
        one_token(simulated.check(stores, per_host=2))
        per_rank.append(sum(store.bytes for store in stores) / size)
    assert per_rank[1] < 1.5 * per_rank[0]  # were it quadratic: 3


def test_a_mismatch_among_many_ranks_puts_the_odd_host_first_and_stays_short():
    errors = simulated.check(simulated.clients(48), 2, lambda rank: "gloo" if rank // 2 == 17 else COMBINED)
    assert {type(error) for error in errors} == {preflight.ClusterError}
    (message,) = {str(error) for error in errors}
    assert "talk: node17 (ranks 34, 35) would use 'gloo'" in message and "and 15 more" in message and len(message) < 800


def test_each_meeting_on_the_same_store_gets_a_new_token_whoever_comes_first():
    stores, tokens = simulated.clients(3), set()
    for late in (0, 1, 0):
        results = simulated.in_threads(lambda rank: (time.sleep(0.2 * (rank == late)), plain_check(stores, rank))[1], 3)  # noqa: B023
        tokens.add(one_token(results))
    assert len(tokens) == 3


@pytest.mark.parametrize("late", [0, 2])
def test_a_rank_later_than_our_patience_makes_all_go_on_alike(late, capfd):
    stores = simulated.clients(3)
    results = simulated.in_threads(lambda rank: (time.sleep(rank == late), plain_check(stores, rank, 0.4))[1], 3)
    assert results == [None] * 3 and capfd.readouterr().err.count("goes on without the check") == 3


@pytest.mark.parametrize("other", [0, 1])
def test_a_peer_with_another_protocol_is_not_waited_for(other, capfd):
    stores = simulated.clients(2)
    stores[other].set(f"returnn_dist_compat/protocol/{other}", "2")
    assert plain_check(stores, 1 - other, 60) is None and f"rank {other} did not take part" in capfd.readouterr().err


class Trap:
    def __reduce__(self):
        return print, ("UNPICKLED",)


@pytest.mark.parametrize("junk", [pickle.dumps(Trap()), b'{"host": 1}', b"[3]"])
def test_junk_in_the_store_is_data_and_only_warns(junk, capfd):
    stores = simulated.clients(2)
    write = stores[1].store.set
    stores[1].set = lambda key, value: write(key, junk if "/note/" in key else value)
    assert simulated.in_threads(lambda rank: plain_check(stores, rank), 2) == [None, None]
    printed = capfd.readouterr()
    assert "UNPICKLED" not in printed.out and printed.err.count("goes on without the check") == 2


def test_a_rank_that_fails_after_the_first_step_leaves_all_with_the_same_token(monkeypatch):
    def mend(rank, peers):
        assert rank != 1

    monkeypatch.setattr(preflight, "_mend", mend)
    one_token(simulated.check(simulated.clients(3), per_host=1))


def test_a_system_without_an_interface_list_warns_and_changes_nothing(monkeypatch, capfd):
    monkeypatch.setattr("sys.platform", "darwin")
    monkeypatch.setenv(network.IFNAME, "en7")
    assert network.gloo_binding() == (None, "GLOO_SOCKET_IFNAME is 'en7'", False, None)
    monkeypatch.delenv(network.IFNAME)
    monkeypatch.setattr("socket.gethostname", lambda: "localhost")
    monkeypatch.setattr(network, "source_towards", lambda peer: "10.0.0.5")
    preflight._mend(0, ["10.0.0.6"])
    assert network.gloo_binding().is_loopback and "no interface towards the peers" in capfd.readouterr().err


@pytest.mark.parametrize("hosts", [1, 2, 17, 40])
def test_every_host_is_tried_and_all_pairs_up_to_17(hosts):
    notes = [{"machine": rank // 2, "address": f"10.0.0.{rank // 2}", "port": 1} for rank in range(2 * hosts)]
    probes = verdicts.assign_probes(notes)
    assert [len(targets) for targets in probes] == [min(hosts - 1, 16), 0] * hosts
    assert {rank for targets in probes for rank, _, _ in targets} == (
        set(range(0, 2 * hosts, 2)) if hosts > 1 else set()
    )


def test_no_store_call_allocates_without_the_gil():
    code = """
        import datetime, sys, torch.distributed as dist
        from returnn_dist_compat import backend, preflight
        store = dist.HashStore()
        assert preflight.check(store, 0, 1, backend.Choice("gloo", "why"), datetime.timedelta(seconds=60))
        if sys.argv[1:]:
            store.compare_set("key", "", "value")
    """
    passed(run(python(code), {"PYTHONMALLOC": "debug"}))
    if torch_version() < (2, 4):
        failed(run(python(code, "compare_set"), {"PYTHONMALLOC": "debug"}), "without holding the GIL")


def test_the_protocol_key_is_where_later_versions_will_look():
    stores = simulated.clients(1)
    plain_check(stores, 0)
    assert stores[0].get("returnn_dist_compat/protocol/0").decode() == str(meeting.PROTOCOL)

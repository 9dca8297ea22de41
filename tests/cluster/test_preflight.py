"""The preflight check, with SIMULATED ranks on a real store."""

import pickle
import time
from pathlib import Path

import pytest
from support import COMBINED, failed, free_port, passed, python, run, simulated, torch_version
from support.simulated import check_as, clients, in_threads

from returnn_dist_compat.cluster import exchange, network, probes
from returnn_dist_compat.cluster.preflight import Status

PROGRAMS = Path(__file__).with_name("programs")
pytestmark = pytest.mark.torch


def one_token(results, status=Status.PASSED):
    assert {outcome.status for outcome, _ in results} == {status}, results
    (token,) = {token for _, token in results}
    assert token
    return token


def with_one_late(stores, late, delay, **options):
    def one(rank):
        time.sleep(delay * (rank == late))
        return check_as(stores, rank, **options)

    return in_threads(one, len(stores))


def test_the_traffic_for_each_rank_does_not_grow_with_the_ranks():
    per_rank = []
    for size in (40, 120):  # both beyond the 17 hosts up to which all pairs are tried
        stores = clients(size)
        one_token(simulated.check(stores, per_host=2))
        per_rank.append(sum(store.bytes for store in stores) / size)
    assert per_rank[1] < 1.5 * per_rank[0]  # were it quadratic: 3


def test_a_mismatch_among_many_ranks_puts_the_odd_host_first_and_stays_short():
    results = simulated.check(clients(48), 2, lambda rank: "gloo" if rank // 2 == 17 else COMBINED)
    ((status, message),) = {outcome for outcome, _ in results}
    assert status is Status.MUST_STOP
    assert "talk: node17 (ranks 34, 35) would use 'gloo'" in message
    assert "and 15 more" in message
    assert len(message) < 800


def test_each_check_on_the_same_store_gets_a_new_token_whoever_comes_first():
    stores = clients(3)
    assert len({one_token(with_one_late(stores, late, 0.2)) for late in (0, 1, 0)}) == 3


def test_a_restart_with_another_world_size():
    stores = clients(5)
    assert len({one_token(with_one_late(stores[:size], 0, 0.2)) for size in (2, 5, 3, 4)}) == 4


class Death(BaseException):
    pass


class Dying:
    """A store client whose process dies before a given request.

    Polls that find nothing do not count.
    """

    def __init__(self, store, requests):
        self.store, self.limit = store, store.requests + requests

    def __getattr__(self, name):
        if self.store.requests >= self.limit:
            raise Death
        return getattr(self.store, name)


@pytest.mark.parametrize("victim", [0, 2])
def test_a_rank_may_die_at_any_request_and_the_others_return_and_restart(victim, monkeypatch):
    monkeypatch.setattr(exchange, "_CLAIM_WAIT", 0.2)
    stores = clients(3)
    for requests in range(100):
        mortal = [
            Dying(store, requests) if rank == victim else store for rank, store in enumerate(stores)
        ]
        results = in_threads(lambda rank: check_as(mortal, rank, seconds=0.4), 3, catch=Death)  # noqa: B023
        survivors = [result for result in results if not isinstance(result, Death)]
        assert len({token for _, token in survivors}) == 1
        one_token(with_one_late(stores, 0, 0.05))
        if len(survivors) == 3:
            break
    assert 5 < requests < 99


@pytest.mark.parametrize("late", [0, 2])
def test_a_rank_later_than_our_patience_makes_all_go_on_alike(late):
    results = with_one_late(clients(3), late, 1, seconds=0.4)
    assert [(outcome.status, token) for outcome, token in results] == [(Status.GIVEN_UP, None)] * 3


@pytest.mark.parametrize("other", [0, 1])
def test_a_peer_with_another_protocol_is_not_waited_for(other):
    stores = clients(2)
    stores[other].set(f"returnn_dist_compat/protocol/{other}", "1")
    (status, reason), token = check_as(stores, 1 - other, seconds=60)
    assert (status, token) == (
        Status.PEER_WENT_ON,
        None,
    )
    assert f"rank {other} did not take part" in reason


def test_the_keys_of_an_earlier_gloo_are_not_taken_for_a_peer_that_has_gone_on():
    stores = clients(2)
    for rank in (0, 1):
        stores[0].set(f"0//cpu//0/{rank}", "an address")
    one_token(with_one_late(stores, 1, 0.2))


class Trap:
    def __reduce__(self):
        return print, ("UNPICKLED",)


@pytest.mark.parametrize("junk", [pickle.dumps(Trap()), b'{"host": 1}', b"[3]"])
def test_junk_in_the_store_is_data_and_ends_the_check_on_all_ranks(junk, capfd):
    stores = clients(2)
    write = stores[1].store.set
    stores[1].set = lambda key, value: write(key, junk if "/note/" in key else value)
    results = in_threads(lambda rank: check_as(stores, rank), 2)
    assert [(outcome.status, token) for outcome, token in results] == [(Status.GIVEN_UP, None)] * 2
    assert "UNPICKLED" not in capfd.readouterr().out


def test_a_rank_that_fails_after_the_first_step_leaves_all_with_the_same_token(monkeypatch):
    def mend(rank, peers):
        assert rank != 1

    monkeypatch.setattr(probes, "select_gloo_interface", mend)
    one_token(simulated.check(clients(3), per_host=1), Status.GIVEN_UP)


def test_a_system_without_an_interface_list_changes_nothing(monkeypatch):
    monkeypatch.setattr("sys.platform", "darwin")
    monkeypatch.setenv(network.IFNAME, "en7")
    assert network.gloo_binding() == (None, "GLOO_SOCKET_IFNAME is 'en7'", False, None)
    monkeypatch.delenv(network.IFNAME)
    monkeypatch.setattr("socket.gethostname", lambda: "localhost")
    monkeypatch.setattr(network, "source_towards", lambda peer: "10.0.0.5")
    assert not probes.select_gloo_interface(0, ["10.0.0.6"])
    assert network.gloo_binding().is_accidental_loopback


def test_each_probe_gets_its_own_answer():
    with network.listen("127.0.0.1") as listener:
        targets = [("127.0.0.1", free_port()), listener.getsockname(), ("localhost", 1)]
        assert probes.why_unreachable(targets, 60) == [
            "Connection refused",
            None,
            "Name or service not known",
        ]


def test_no_store_call_allocates_without_the_gil():
    code = PROGRAMS / "preflight_alone.py"
    passed(run(python(code), {"PYTHONMALLOC": "debug"}))
    if torch_version() < (2, 4):
        failed(
            run(python(code, "compare_set"), {"PYTHONMALLOC": "debug"}), "without holding the GIL"
        )


def test_the_protocol_key_is_where_later_versions_will_look():
    stores = clients(1)
    check_as(stores, 0)
    assert stores[0].get("returnn_dist_compat/protocol/0").decode() == str(exchange.PROTOCOL)

"""What rank 0 concludes from the notes of all ranks."""

import pytest

from returnn_dist_compat.cluster import verdicts
from returnn_dist_compat.cluster.verdicts import Introduction, Listener


def notes(machines):
    return [Introduction(f"node{it}", str(it), "gloo", "why", None, None, None, None) for it in machines]


def doubt(*addresses, ports=(1, 1)):
    listeners = [Listener(address, "the reason", port) for address, port in zip(addresses, ports)]
    return verdicts.doubt(notes(range(2)), listeners, [[], []])


@pytest.mark.parametrize("hosts", [1, 2, 17, 40])
def test_every_host_is_tried_and_all_pairs_up_to_17(hosts):
    machines = [rank // 2 for rank in range(2 * hosts)]
    probes = verdicts.assign_probes(notes(machines), [Listener(f"10.0.0.{it}", "", 1) for it in machines])
    assert [len(probes.get(rank, ())) for rank in range(2 * hosts)] == [min(hosts - 1, 16), 0] * hosts
    tried = {probe.rank for targets in probes.values() for probe in targets}
    assert tried == (set(range(0, 2 * hosts, 2)) if hosts > 1 else set())


def test_only_probes_that_were_made_and_answered_are_a_success():
    assert doubt("10.0.0.1", "10.0.0.2") is None
    assert "could not be tried on node1 (rank 1)" in doubt("10.0.0.1", "10.0.0.2", ports=(1, None)).text
    assert "could not be tried on node0 (rank 0)" in doubt(None, "10.0.0.2", ports=(None, 1)).text
    assert "some are IPv4, and some IPv6" in doubt("10.0.0.1", "fd00::2").text


def test_loopback_on_two_hosts_is_certain_to_fail_and_on_one_is_worth_a_trial():
    assert doubt("127.0.1.1", "::1", ports=(None, None)).is_certain
    assert not doubt("127.0.1.1", "10.0.0.2", ports=(None, 1)).is_certain

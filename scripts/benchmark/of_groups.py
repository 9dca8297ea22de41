"""What the preflight check costs, and a collective with RETURNN_DIST_COMPAT=all."""

import json
import re
import resource
import time
from pathlib import Path

from support import ALL, NEW, TESTS, passed, python, ranks
from support.cluster import two_hosts
from support.forking import make_bare_python

from .figures import ROUNDS, compare, exact, not_run


def check(_):
    from support import simulated

    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    for size, per_host in [(2, 2), (2, 1), (8, 1), (64, 8), (1024, 8)]:
        stores, start = simulated.clients(size), time.perf_counter()
        ((outcome, _),) = set(simulated.check(stores, per_host))
        seconds = time.perf_counter() - start
        assert outcome.status.name == "PASSED", outcome
        requests, traffic = (
            sum(getattr(it, name) for it in stores) / size for name in ("requests", "bytes")
        )
        print(
            f"check, {size} simulated ranks on {size // per_host} hosts: {seconds:.3f} s, "
            f"{traffic:.0f} bytes a rank"
        )
        exact("  requests of a rank", requests, 40)


def collectives(_):
    output = passed(ranks(python(Path(__file__).with_name("collective_times.py")), ALL))[0].output
    times = json.loads(output.partition("TIMES")[2].splitlines()[0])
    for name in ("4 bytes", "4 bytes, asynchronous", "4 MB"):
        compare(f"a CPU all_reduce of {name}, against gloo's own", *times[name], "µs")
    compare("issuing a call with 2,000 outstanding, against 10", *times["outstanding"], "µs")
    print(
        "a CUDA collective, with STAND-INS for the tensor and for NCCL: "
        f"{times['cuda']:.2f} µs more"
    )


def hosts(folder):
    def seconds_until(text, cluster, env, python=python):
        """Time from the last rank's arrival until all have printed `text`. None after 30 s."""
        seen = []

        def done(outputs):
            seen.extend(
                [time.time()] * all(re.search(text, output) is not None for output in outputs)
            )
            return seen

        results = cluster.torchrun(
            TESTS / "cluster/programs/host_rank.py",
            env=env,
            returnn=NEW,
            python=python,
            until=done,
            timeout=40,
            grace=40,
        )
        done([result.output for result in results])
        return (
            seen[0] - max(float(re.search(r"arrived at (.*)", it.output)[1]) for it in results)
            if seen
            else None
        )

    def report(fault, env):
        ours = seconds_until("returnn_dist_compat: error: ", cluster, env)
        stock = seconds_until(r"(Runtime|Dist\w+)Error: ", cluster, env, lambda *it: [bare, *it])
        stock = (
            f"an error on every rank after {stock:.2f} s"
            if stock
            else "a rank still waits after 30 s"
        )
        print(f"time to a clear error, {fault}: {ours:.2f} s; stock: {stock}")

    bare = make_bare_python(folder / "stock")
    with two_hosts(folder, unavailable=not_run) as cluster:
        times = {on: [] for on in "10"}
        for on in "10" * ROUNDS:
            times[on].append(
                seconds_until("group works", cluster, {"RETURNN_DIST_COMPAT_PREFLIGHT": on})
            )
        compare(
            "two real hosts, to a first collective, with preflight and without",
            times["1"],
            times["0"],
            "s",
        )
        report("a host without its GPU", [{"HOST": "gpu"}, {"HOST": "cpu"}])
        report("a wrong GLOO_SOCKET_IFNAME", [{}, {"GLOO_SOCKET_IFNAME": "nowhere"}])
        cluster.firewall(0), cluster.firewall(1)
        report("a firewall", [{}, {}])

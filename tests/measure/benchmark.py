"""`make bench`: ratios from one run. Arguments name the parts to run; the default is all."""

import json
import os
import platform
import re
import resource
import shutil
import statistics
import sys
import tempfile
import time
import timeit
import types
import venv
from importlib.metadata import version
from pathlib import Path

from support import COMBINED, NEW, OLD, PROGRAMS, ROOT, STOCK, passed, python, run, torchrun
from support.cluster import two_hosts
from support.training import NO_WORKERS, STAND_IN_RNN, write_config

ROUNDS = 9
WRAPT_HOOK = "import wrapt; wrapt.register_post_import_hook(lambda module: None, 'returnn.torch.distributed')\n"


def compare(name, ours, theirs, unit):
    """Medians, and as the noise the standard deviation of the baseline's own rounds."""
    first, second = statistics.median(ours), statistics.median(theirs)
    noise = statistics.stdev(theirs) / second
    print(f"{name}: {first / second:.3f}x ({first:.5g} against {second:.5g} {unit}; noise {noise:.1%})")


def instructions(command, env, folder):
    """Unlike a time, this is the same in each run, so it can show a difference of 1%."""
    count = ["valgrind", "--tool=cachegrind", "--cache-sim=no", "--cachegrind-out-file=count", *command]
    passed(run(count, {"PYTHONHASHSEED": 0, "PYTHONPATH": None, **env}, cwd=folder, timeout=1800))
    return int(re.search(r"summary: (\d+)", (folder / "count").read_text())[1])


def start_up(folder):
    if not shutil.which("valgrind"):
        return print("interpreter start: not run, as it needs valgrind")
    counts = {}
    for name, wanted in {"none": None, "ours": ROOT, "wrap": "wrapt"}.items():  # names of one length
        venv.create(folder / name, symlinks=True)
        target = folder / name / "bin/python"
        if wanted:
            passed(run(python("-m", "pip", "--python", target, "install", wanted)))
        if name == "wrap":
            (next((folder / name).glob("lib/*/site-packages")) / "hook.pth").write_text(WRAPT_HOOK)
        counts[name] = instructions([target, "-c", "pass"], {}, folder)
    ours, wrapt = counts["ours"] / counts["none"], counts["wrap"] / counts["none"]
    print(
        f"interpreter start: {ours:.3f}x; with a wrapt hook {wrapt:.2f}x (of {counts['none'] / 1e6:.1f}M instructions)"
    )


METER = """
import json, statistics, time, psutil, torch.distributed as _dist, returnn.torch.distributed as _module

train, dev, num_epochs, _marks = {**train, "num_seqs": 6000}, None, 1, {}

def _get_ctx(*args, _real=_module.get_ctx, **kwargs):
    _module.get_ctx, start = _real, time.time()
    context = _real(*args, **kwargs)
    _marks.update(init=time.time() - start, ready=time.time())
    return context

_module.get_ctx = _get_ctx

def train_step(*, _step=train_step, _times=[], **arguments):
    _times.append(time.perf_counter())
    if len(_times) == 550:
        _marks["speed"] = 1 / statistics.median(end - start for start, end in zip(_times[50:], _times[51:]))
        _marks["memory"] = psutil.Process().memory_info().rss / 1e6
        print("\\nMARKS " + json.dumps(_marks))
    _step(**arguments)
"""


def training(folder):
    sides = {"ours": ("", {}), "by hand": (f"torch_distributed['backend'] = {COMBINED!r}\n", STOCK)}
    rounds = {side: [] for side in sides}
    for turn in range(ROUNDS):
        for side, (fix, env) in list(sides.items())[:: (-1) ** turn]:
            config, start = write_config(folder / f"{side}{turn}", extra=NO_WORKERS + fix + METER), time.time()
            output = passed(run(torchrun(STAND_IN_RNN, config), env, OLD, cwd=config.parent)).output
            marks = [json.loads(found) for found in re.findall(r"MARKS\s*(\{.*?\})", output)]
            later = min(marks, key=lambda mark: mark["init"])  # the rank that did not wait for the other
            rounds[side].append({**later, "ready": later["ready"] - start, "init": 1000 * later["init"]})
    for name, key, unit in [
        ("memory of a rank", "memory", "MB"),
        ("from launch to a ready group", "ready", "s"),
        ("  of that, RETURNN's init call", "init", "ms"),
        ("training steps", "speed", "a second"),
    ]:
        compare(name, *([marks[key] for marks in rounds[side]] for side in sides), unit)


def check(_):
    from support import simulated

    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    for size, per_host in [(2, 1), (8, 1), (64, 8), (1024, 8)]:
        stores, start = simulated.clients(size), time.perf_counter()
        (token,) = set(simulated.check(stores, per_host))
        assert isinstance(token, str), token
        requests, traffic, polls = (
            sum(getattr(it, name) for it in stores) / size for name in ("requests", "bytes", "polls")
        )
        print(
            f"check, {size} simulated ranks on {size // per_host} hosts: {time.perf_counter() - start:.2f} s; "
            f"for each rank {requests:.0f} requests, {traffic:.0f} bytes, {polls:.0f} empty polls"
        )


def hosts(folder):
    def seconds_until(text, cluster, env):
        """From the last rank's arrival until every rank has printed `text`; None after half a minute."""
        seen = []

        def done(outputs):
            seen.extend([time.time()] * all(re.search(text, output) is not None for output in outputs))
            return seen

        results = cluster.torchrun(PROGRAMS / "host_rank.py", env=env, returnn=NEW, until=done, timeout=40, grace=40)
        done([result.output for result in results])
        return seen[0] - max(float(re.search(r"arrived at (.*)", it.output)[1]) for it in results) if seen else None

    def report(fault, env):
        ours = seconds_until("returnn_dist_compat: error: ", cluster, env)
        stock = seconds_until(r"(Runtime|Dist\w+)Error: ", cluster, [{**each, **STOCK} for each in env])
        stock = f"an error on every rank after {stock:.2f} s" if stock else "a rank still waits after 30 s"
        print(f"time to a clear error, {fault}: {ours:.2f} s; stock: {stock}")

    with two_hosts(folder, unavailable=lambda why: sys.exit(f"hosts: not run: {why}")) as cluster:
        times = {on: [] for on in "10"}
        for on in "10" * ROUNDS:
            times[on].append(seconds_until("connected", cluster, {"RETURNN_DIST_COMPAT_PREFLIGHT": on}))
        compare("two real hosts, to a first collective, with the check and without", times["1"], times["0"], "s")
        report("a host without its GPU", [{"HOST": "gpu"}, {"HOST": "cpu"}])
        report("a wrong GLOO_SOCKET_IFNAME", [{}, {"GLOO_SOCKET_IFNAME": "nowhere"}])
        cluster.firewall(0), cluster.firewall(1)
        report("a firewall", [{}, {}])


def cuda_call(_):
    """STAND-INS for the tensor and for NCCL's call: only our wrapper is real, and only it is timed."""
    import torch.distributed as dist

    from returnn_dist_compat import collectives

    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    group, tensors = dist.group.WORLD, [types.SimpleNamespace(is_cuda=True)]
    dist.ProcessGroup.allreduce = lambda *_: None
    times = []
    for _ in range(2):
        times.append(min(timeit.repeat(lambda: group.allreduce(tensors, None), number=100_000, repeat=ROUNDS)) * 10)
        collectives.guard(group)
    print(f"a CUDA collective with RETURNN_DIST_COMPAT=all: {times[1] - times[0]:.2f} µs more")


GRAPH = """
import sys
sys.path[:0] = sys.argv[1:]
from sisyphus import tk
import config
for n in range(10_000):
    tk.register_output(str(n), config.training(settings={"n": n}).out_learning_rates)
"""


def graph(folder):
    if not (shutil.which("valgrind") and os.environ.get("SISYPHUS_ROOT") and os.environ.get("I6_CORE_ROOT")):
        return print("a graph of 10,000 trainings: not run, as it needs valgrind, SISYPHUS_ROOT and I6_CORE_ROOT")
    setup = shutil.copytree(ROOT / "configs/sisyphus", folder / "setup")
    (setup / "recipe").mkdir()
    (setup / "recipe/i6_core").symlink_to(os.path.abspath(os.environ["I6_CORE_ROOT"]))
    command = python(GRAPH, os.path.abspath(os.environ["SISYPHUS_ROOT"]))
    passed(run(command, cwd=setup))  # leaves the bytecode for both sides
    ours, stock = (instructions(command, env, setup) for env in ({}, STOCK))
    print(f"a graph of 10,000 trainings: {ours / stock:.4f}x (of {stock / 1e9:.1f}G instructions)")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (start_up, training, check, cuda_call, graph, hosts)}
    if not set(sys.argv[1:]) <= set(parts):
        sys.exit(f"The parts are: {', '.join(parts)}")
    print(f"Python {platform.python_version()}, torch {version('torch')}, {os.cpu_count()} {platform.machine()} cores")
    for name in sys.argv[1:] or parts:
        with tempfile.TemporaryDirectory() as scratch:
            parts[name](Path(scratch))
        sys.stdout.flush()

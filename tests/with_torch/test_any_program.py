"""`RETURNN_DIST_COMPAT=all` and `ensure_cpu_backend`, for programs that are not RETURNN. NCCL is a STAND-IN."""

import textwrap
from signal import SIGABRT, SIGSEGV

import pytest
from support import ALL, NO_CPU_BACKEND, NO_NCCL, OLD, STOCK, failed, passed, python, ranks, torch_version

PRELUDE = """
import datetime, faulthandler, os, pytest, stand_in, torch, torch.distributed as dist
from torch.distributed import init_process_group, new_group
rank = int(os.environ["RANK"])
faulthandler.dump_traceback_later(50)  # shows where a rank hangs

def serves_both(group=None):
    total = torch.tensor([dist.get_rank() + 1])
    dist.all_reduce(total, group=group)
    members = dist.get_process_group_ranks(group or dist.group.WORLD)
    return total.item() == sum(members) + len(members) and stand_in.cuda_is_on_nccl(group)
"""
# With torch 2.0 a CPU tensor goes to NCCL, which the stand-in cannot refuse: it gives a wrong sum.
ORIGINAL_ERROR = NO_CPU_BACKEND if torch_version() > (2, 0) else "AssertionError"


def program(code):
    return python(PRELUDE + textwrap.dedent(code) + "\nos._exit(0)")


def test_without_all_nothing_outside_returnn_is_touched():
    code = """
        with stand_in.gpu_host():
            init_process_group("nccl")
        assert serves_both()
    """
    assert [result.ours for result in failed(ranks(program(code)), ORIGINAL_ERROR)] == [[], []]


@pytest.mark.parametrize("host", ["gpu", "cpu"])
def test_a_program_may_end_right_after_a_cpu_collective(host):
    code = """
        import contextlib, sys, threading, time
        with stand_in.gpu_host() if sys.argv[1] == "gpu" else contextlib.nullcontext():
            init_process_group(sys.argv[2])
        store, done = dist.distributed_c10d._get_default_store(), threading.Event()
        if rank == 1:
            store.wait(["go"])
            dist.all_reduce(torch.ones(1))
            os._exit(0)
        # As on a busy host, gloo's thread still has Python code to run when the program ends.
        dist.all_reduce(torch.ones(1), async_op=True).get_future().then(lambda _: (done.set(), time.sleep(0.03)))
        store.set("go", "")
        done.wait()
    """
    command = python(PRELUDE + textwrap.dedent(code), host)
    assert any(-ranks([*command, "gloo"], STOCK)[0].code in (SIGABRT, SIGSEGV) for _ in range(10))
    passed(ranks([*command, "nccl"], ALL))


def test_every_group_gets_the_cpu_however_it_is_made():
    code = """
        import returnn_dist_compat
        returnn_dist_compat.install(everywhere=True)  # after the functions were imported by name
        store = dist.FileStore("store", -1)  # it keeps the old keys
        for attempt, backend in enumerate(["nccl", None, "NCCL", "cuda:nccl"]):
            with stand_in.gpu_host():
                # torch's own gloo, up to 2.5, and its own barrier, in 2.0, cannot cope with old keys.
                mine = store if backend and torch.__version__ >= "2.1" else dist.PrefixStore(str(attempt), store)
                init_process_group(backend, store=mine, rank=rank, world_size=2)
                pair, alone = new_group([0, 1]), new_group([1], backend="nccl")
            assert serves_both() and serves_both(pair) and (rank == 0 or serves_both(alone))
            if hasattr(dist, "init_device_mesh"):
                mesh = dist.init_device_mesh("cpu", (1, 2))
                assert serves_both(mesh.get_group(0)) and serves_both(mesh.get_group(1))
                del mesh
            assert serves_both()
            dist.destroy_process_group()

        with stand_in.gpu_host():
            init_process_group("gloo", store=dist.PrefixStore("last", store), rank=rank, world_size=2)
            inside = new_group(backend="nccl")
        assert serves_both(inside)
    """
    passed(ranks(program(code), timeout=60))


@pytest.mark.skipif(torch_version() < (2, 1), reason="torch 2.0 chooses the barrier's device in C++")
@pytest.mark.parametrize("env", [STOCK, ALL], ids=["as on stock", "so with the hook"])
def test_an_nccl_program_behaves_the_same(env):
    code = """
        from torch.distributed import distributed_c10d as c10d
        options = stand_in.NCCL.Options()
        with stand_in.gpu_host():
            init_process_group("nccl", pg_options=options)
            group = dist.group.WORLD
            assert dist.get_backend() == dist.get_backend(new_group()) == "nccl" and stand_in.cuda_is_on_nccl()
            assert getattr(group, "group_name", "0") == "0"
            if not hasattr(c10d, "_nccl2_device"):
                assert stand_in.built[0].given is options
            if hasattr(group, "bound_device_id") and not hasattr(c10d, "_nccl2_device"):
                assert options._timeout == datetime.timedelta(minutes=10)

            # The barrier and the object collectives stay on the GPU, where this machine cannot run them.
            devices = []
            dist.ProcessGroup.barrier = lambda self, opts: devices.append(opts.device.type)
            dist.barrier(async_op=True), dist.barrier(async_op=True, device_ids=[rank])
            assert devices == ["cuda", "cuda"]
            with pytest.raises((AssertionError, RuntimeError), match="CUDA|NVIDIA"):
                dist.all_gather_object([None, None], rank)
    """
    passed(ranks(program(code), env, size=1))


@pytest.mark.skipif(torch_version() < (2, 5), reason="needs `device_id`")
def test_the_timeout_and_the_device_id_hold():
    code = """
        with stand_in.gpu_host():
            init_process_group("nccl", timeout=datetime.timedelta(seconds=77), device_id=torch.device("cuda", rank))
        assert dist.group.WORLD.bound_device_id == torch.device("cuda", rank) and serves_both()
        assert dist.group.WORLD._get_backend(torch.device("cpu")).options._timeout.total_seconds() == 77
    """
    passed(ranks(program(code), ALL))


@pytest.mark.skipif(
    not ((2, 6) <= torch_version() <= (2, 8) or torch_version() >= (2, 16)), reason="no stand-in splits here"
)
def test_split_groups_get_the_cpu():
    """Device meshes make their groups so where `device_id` was given."""
    code = """
        from torch.distributed import split_group
        stand_in.allow_splits()
        with stand_in.gpu_host():
            init_process_group("nccl", device_id=torch.device("cuda", rank))
            alone, pair = split_group(split_ranks=[[0], [1]]), split_group(split_ranks=[[0, 1]])
        for group, expected in [(alone, 1 + 2 * rank), (pair, 2)]:
            mean = torch.tensor([1 + 2 * rank])
            dist.all_reduce(mean, dist.ReduceOp.AVG, group)
            assert mean.item() == expected and dist.get_backend(group) == "nccl"
            assert group._get_backend(torch.device("cuda")) is not group._get_backend(torch.device("cpu"))
        assert serves_both()
    """
    passed(ranks(program(code), ALL))


def test_without_nccl_a_request_for_it_gets_gloo_and_one_warning():
    code = """
        import warnings
        if os.environ["RETURNN_DIST_COMPAT"] == "all":  # stock has to get past torch's warning, to its error
            warnings.simplefilter("error")
        init_process_group("nccl")
        for group in (None, new_group(), new_group(backend="nccl")):
            mean = torch.tensor([1 + 2 * rank])
            dist.all_reduce(mean, dist.ReduceOp.AVG, group)
            assert mean.item() == 2 and dist.get_backend(group) == "gloo"
    """
    failed(ranks(program(code), STOCK, size=1), NO_NCCL)
    for result in passed(ranks(program(code), ALL)):
        assert len(result.ours) == 1 and "warning: " in result.ours[0] and "uses 'gloo'" in result.ours[0]
        assert "nccl backend" not in result.output  # torch's own warning


def test_one_rank_without_a_gpu_stops_all_ranks_even_on_one_host():
    code = """
        import contextlib
        with stand_in.gpu_host() if rank else contextlib.nullcontext():
            init_process_group("nccl")
    """
    failed(ranks(program(code), ALL, timeout=60), "ClusterError: The ranks would use different backends")


def test_a_programs_own_gloo_and_its_own_mistakes_are_left_to_torch():
    code = """
        stock = dist.ProcessGroup.allreduce
        with pytest.raises((AssertionError, ValueError, RuntimeError)) as error:
            init_process_group("gloo,nccl", store=dist.HashStore(), rank=0, world_size=1)
        assert "no valid torch backend" not in str(error.value)
        init_process_group("gloo")
        new_group()
        assert dist.ProcessGroup.allreduce == stock
    """
    assert passed(ranks(program(code), ALL, size=1))[0].ours == []


def test_a_peer_without_the_package_leaves_the_job_running_on_nccl():
    code = """
        with stand_in.gpu_host():
            init_process_group("nccl", timeout=datetime.timedelta(seconds=30 if rank == 0 else 8))
            new_group()
        assert stand_in.cuda_is_on_nccl()
        store = dist.distributed_c10d._get_default_store()
        store.set("done", "") if rank else store.wait(["done"])
    """
    assert "goes on without a backend for CPU tensors" in passed(ranks(program(code), [STOCK, ALL]))[1].ours[-1]


def test_if_gloo_cannot_connect_the_message_says_how_to_switch_us_off():
    code = 'with stand_in.gpu_host(): init_process_group("nccl")'
    env = {**ALL, "GLOO_SOCKET_IFNAME": "nowhere"}
    failed(ranks(program(code), env, size=1), "Unable to find address for: nowhere", "RETURNN_DIST_COMPAT=0 switches")


def test_ensure_cpu_backend_adds_gloo_to_a_running_group():
    code = """
        from returnn_dist_compat import ensure_cpu_backend, groups
        with pytest.raises(RuntimeError, match="Call init_process_group"):
            ensure_cpu_backend()
        with stand_in.gpu_host():
            init_process_group("nccl")
            pair, alone = new_group(), new_group([0])
        nccl = dist.group.WORLD._get_backend(torch.device("cuda"))
        with pytest.raises(Exception, match=os.environ["ORIGINAL_ERROR"]):
            assert serves_both(), "AssertionError"
        with pytest.raises(ValueError, match="got 'world'"):
            ensure_cpu_backend("world")

        ensure_cpu_backend(pair), ensure_cpu_backend(alone)
        assert serves_both(pair) and (rank or serves_both(alone)) and groups.cpu_backend(dist.group.WORLD) is None
        ensure_cpu_backend()
        if rank:
            ensure_cpu_backend()  # a second call does nothing, or it would wait for rank 0
        assert dist.get_backend() == "nccl" and dist.group.WORLD._get_backend(torch.device("cuda")) is nccl
        assert serves_both() and serves_both(new_group())
    """
    assert [it.ours for it in passed(ranks(program(code), {"ORIGINAL_ERROR": ORIGINAL_ERROR}, timeout=60))] == [[], []]


MPI = """
    from torch.distributed import distributed_c10d as c10d

    class MPI:  # a STAND-IN for ProcessGroupMPI, which no wheel of torch has
        def create(ranks):
            return stand_in.NCCL(None, 0, 1)

    c10d._MPI_AVAILABLE, c10d.ProcessGroupMPI = True, MPI
    if "VIA_RETURNN" in os.environ:
        import returnn_group
        returnn_group.start("cpu", {"backend": "mpi"})
    else:
        init_process_group("mpi")
    for group in (dist.group.WORLD, new_group()):
        assert group._get_backend(torch.device("cuda")) is group._get_backend(torch.device("cpu"))
"""


@pytest.mark.skipif(torch_version() != (2, 1), reason="only torch 2.1 registers MPI for the CPU alone")
@pytest.mark.parametrize("env", [ALL, {"VIA_RETURNN": 1}], ids=["all", "RETURNN"])
def test_mpi_serves_cuda_on_torch_2_1(env):
    failed(ranks(program(MPI), {**env, **STOCK}, OLD, size=1), "No backend type associated with device type cuda")
    passed(ranks(program(MPI), {**env, "RANK": 0, "MASTER_ADDR": None, "WORLD_SIZE": None}, OLD, size=1))

"""Never a wrong number: the gloo that we add gives NCCL's result, or refuses."""

import json

import pytest
from support import ALL, PROGRAMS, STOCK, passed, python, ranks, torch_version


def survey(backend, env, *layouts):
    results = passed(ranks(python(PROGRAMS / "collectives_survey.py", backend, *layouts), env))
    reports = [json.loads(result.output.partition("SURVEY")[2].splitlines()[0]) for result in results]
    return {verdict: {name for report in reports for name in report[verdict]} for verdict in reports[0]}


def may_be_refused(name):
    collective, op, dtype, layout, *_ = name.split()
    version = torch_version()
    return (
        (op, dtype) == ("AVG", "bool")  # as by NCCL
        or (collective == "send_and_recv" and layout != "plain")
        or (collective == "all_to_all" and version < (2, 13))
        or (collective == "all_gather_into_tensor" and version < (2, 5))
        or (dtype == "bfloat16" and version < (2, 5))
        or (version < (2, 1) and (dtype == "bool" or collective.startswith("functional")))
    )


def test_plain_gloo_gets_some_wrong_without_a_word():
    wrong = survey("gloo", STOCK, "strided")["wrong"]
    assert {"reduce SUM float32 plain", "all_reduce SUM float32 strided"} <= wrong
    if (2, 5) <= torch_version() <= (2, 8):
        assert {"reduce_scatter_tensor AVG float32 plain", "functional_reduce_scatter MAX int64 plain"} <= wrong


@pytest.mark.parametrize("backend", ["nccl", "cuda:nccl"], ids=["gloo beside NCCL", "gloo in place of NCCL"])
def test_every_collective_is_right_or_refused(backend):
    outcome = survey(backend, ALL, "strided", "transposed")
    assert outcome["wrong"] == set() and len(outcome["right"]) > 150
    assert {name for name in outcome["refused"] if not may_be_refused(name)} == set()


def test_asynchronous_work_completes_in_order_and_by_itself():
    code = """
        import pytest, stand_in, torch, torch.distributed as dist
        from torch.distributed import ReduceOp, all_reduce
        with stand_in.gpu_host():
            dist.init_process_group("nccl")
        rank = dist.get_rank()

        chained = torch.full((1 << 18,), rank + 1.0)
        for op in [ReduceOp.SUM] * 5 + [ReduceOp.AVG]:  # NCCL runs these one after the other
            work = all_reduce(chained, op, async_op=True)
        dist.barrier() if torch.__version__ >= "2.1" else work.wait()  # 2.0's barrier needs a real GPU
        assert isinstance(work, torch._C._distributed_c10d.Work) and work.is_completed() and chained.eq(48).all()

        mean, signal = torch.tensor([-3 * rank]), torch.zeros(1)
        if rank:
            dist.recv(signal, 0)  # sent only after rank 0's call has returned
        work = all_reduce(mean, ReduceOp.AVG, async_op=True)
        if not rank:
            dist.send(signal, 1)
        assert work.get_future().wait()[0] is mean and mean.item() == -1 and work.wait()

        dist.group.WORLD.allreduce(direct := torch.tensor([1.0 + rank]), op=ReduceOp.AVG).wait()
        weight = torch.nn.Parameter(torch.tensor([1.0 + rank]))
        all_reduce(weight, ReduceOp.AVG)
        assert direct.item() == weight.item() == 1.5
        with pytest.raises(ValueError, match="is not 2 shards"):
            dist.reduce_scatter_tensor(torch.zeros(2), torch.zeros(3))
        with pytest.raises(RuntimeError, match="AVG|reduce op|ReduceOp"):  # a failure in gloo reaches the caller
            all_reduce(torch.ones(1), dist._make_nccl_premul_sum(2.0))

        from returnn_dist_compat import collectives
        assert not any(collectives._running.values())  # no tensor is kept alive
        dist.destroy_process_group()
    """
    passed(ranks(python(code), ALL, timeout=60))

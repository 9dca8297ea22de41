"""From the request, the host and the world to a plan, without torch."""

import pytest
from support import COMBINED

from returnn_dist_compat.any_program.plan import Action, Request, Role, World, plan_group
from returnn_dist_compat.backend.mapping import Host

GPU, CPU = Host(lambda: True, has_nccl=True), Host(lambda: False, has_nccl=False)
OLD_TORCH = GPU._replace(default_has_gloo=True)
LOST_GPUS = Host(lambda: False, has_nccl=True, given_gpus="0,1")
NCCL_WORLD, WITHOUT_GLOO = World(True, True, Role.ADDED), World(True, False, Role.LEFT_ALONE)
GLOO_WORLD, STAND_IN_WORLD = World(False, True, Role.LEFT_ALONE), World(False, True, Role.IN_PLACE_OF_NCCL)


@pytest.mark.parametrize(
    "request_, host, world, expected",
    [
        (Request("nccl"), GPU, None, (Action.ADD_GLOO, "nccl", Role.ADDED)),
        (Request("undefined"), GPU, None, (Action.ADD_GLOO, "undefined", Role.ADDED)),
        (Request("undefined"), OLD_TORCH, None, (Action.BUILD_WITH_GLOO, "undefined", Role.ASKED_FOR)),
        (Request("undefined"), CPU, None, (Action.BUILD_WITH_GLOO, "gloo", Role.LEFT_ALONE)),
        (Request(COMBINED), GPU, None, (Action.BUILD_WITH_GLOO, COMBINED, Role.ASKED_FOR)),
        (Request("nccl"), CPU, None, (Action.BUILD_WITH_GLOO, "gloo", Role.IN_PLACE_OF_NCCL)),
        (Request("nccl", forced="GLOO"), GPU, None, (Action.BUILD_WITH_GLOO, "gloo", Role.IN_PLACE_OF_NCCL)),
        (Request("gloo", forced="NCCL"), GPU, None, (Action.ADD_GLOO, "nccl", Role.ADDED)),
        (Request("mpi", forced="gloo"), GPU, None, (Action.AS_ASKED, "mpi", Role.LEFT_ALONE)),
        (Request("gloo,nccl"), GPU, None, (Action.AS_ASKED, "gloo,nccl", Role.LEFT_ALONE)),
        (Request("cpu:gloo"), GPU, None, (Action.OWN_GLOO, "cpu:gloo", Role.LEFT_ALONE)),
        (Request("nccl", forced="gloo"), GPU, NCCL_WORLD, (Action.ADD_GLOO, "nccl", Role.ADDED)),
        (Request("nccl"), LOST_GPUS, NCCL_WORLD, (Action.ADD_GLOO, "nccl", Role.ADDED)),
        (Request("nccl"), GPU, WITHOUT_GLOO, (Action.AS_ASKED, "nccl", Role.LEFT_ALONE)),
        (Request("nccl"), GPU, GLOO_WORLD, (Action.ADD_GLOO, "nccl", Role.ADDED)),
        (Request("gloo", inherited=True), CPU, STAND_IN_WORLD, (Action.BUILD_WITH_GLOO, "gloo", Role.IN_PLACE_OF_NCCL)),
        (Request("gloo"), CPU, STAND_IN_WORLD, (Action.OWN_GLOO, "gloo", Role.LEFT_ALONE)),
    ],
)
def test_the_plan(request_, host, world, expected):
    plan = plan_group(request_, host, world)
    assert (plan.action, plan.backend, plan.role) == expected and plan.refusal is None


def test_gpus_that_were_given_and_are_not_there_stop_a_request_for_nccl():
    request = Request("nccl")
    plan = plan_group(request, LOST_GPUS)
    assert plan.action is Action.STOP and "RETURNN_DIST_COMPAT_BACKEND=gloo" in plan.refusal
    for other, host in [
        (request._replace(forced="gloo"), LOST_GPUS),
        (request._replace(backend="gloo"), LOST_GPUS),
        (request, LOST_GPUS._replace(given_gpus=None)),
        (request, LOST_GPUS._replace(has_nccl=False)),
    ]:
        assert plan_group(other, host).backend == "gloo" and plan_group(other, host).action is not Action.STOP


def test_a_request_for_gloo_does_not_start_the_cuda_driver():
    def wake():
        pytest.fail("started the CUDA driver")

    assert (
        plan_group(Request("gloo"), Host(wake, True, other_accelerator=wake, given_gpus="0")).action is Action.OWN_GLOO
    )


def test_a_bad_request_is_refused_where_torch_would_never_see_it():
    with pytest.raises(ValueError, match="RETURNN_DIST_COMPAT_BACKEND: 'glo'"):
        plan_group(Request("nccl", forced="glo"), GPU)

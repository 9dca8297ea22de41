"""Never a wrong number: the gloo that we add gives NCCL's result, or refuses."""

import functools
import json
from pathlib import Path

import pytest
from support import ALL, COMBINED, STOCK, passed, python, ranks, torch_version

PROGRAMS = Path(__file__).with_name("programs")
pytestmark = pytest.mark.torch


def survey(backend, env, *layouts):
    results = passed(ranks(python(PROGRAMS / "collectives_survey.py", backend, *layouts), env))
    reports = [
        json.loads(result.output.partition("SURVEY")[2].splitlines()[0]) for result in results
    ]
    return {
        verdict: {name for report in reports for name in report[verdict]} for verdict in reports[0]
    }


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
        assert {
            "reduce_scatter_tensor AVG float32 plain",
            "functional_reduce_scatter MAX int64 plain",
        } <= wrong


@pytest.mark.parametrize(
    "backend", ["nccl", "cuda:nccl"], ids=["gloo beside NCCL", "gloo in place of NCCL"]
)
def test_every_collective_is_right_or_refused(backend):
    outcome = survey(backend, ALL, "strided", "transposed")
    assert outcome["wrong"] == set()
    assert len(outcome["right"]) > 150
    assert {name for name in outcome["refused"] if not may_be_refused(name)} == set()


def test_asynchronous_work_completes_in_order_and_by_itself():
    code = PROGRAMS / "asynchronous_work.py"
    passed(ranks(python(code), ALL, timeout=60))


def test_a_group_that_had_gloo_anyway_is_right_or_refused_too():
    outcome = survey(COMBINED, ALL, "strided", "transposed")
    # From torch 2.8 gloo has an average of its own, which then stands, though it lets halves
    # overflow.
    assert {
        name for name in outcome["wrong"] if " AVG float16 " not in name or torch_version() < (2, 8)
    } == set()
    assert {name for name in outcome["refused"] if not may_be_refused(name)} == set()


@functools.lru_cache
def digests(backend, *how):
    command = python(PROGRAMS / "random_calls.py", backend, *how)
    results = passed(ranks(command, ALL if how else STOCK, size=3))
    return [json.loads(result.output.partition("DIGESTS")[2].splitlines()[0]) for result in results]


@pytest.mark.parametrize("backend", ["nccl", COMBINED], ids=["gloo added", "gloo asked for"])
def test_random_sequences_give_the_bits_of_stock_gloo(backend):
    assert digests(backend, "eager") == digests("gloo")
    assert len(set(digests("gloo")[0])) > 50


def test_our_handles_answer_as_torchs_do():
    passed(ranks(python(PROGRAMS / "handles.py"), ALL, timeout=60))


@pytest.mark.skipif(
    torch_version() < (2, 3), reason="this torch sends them through the functions of the survey"
)
def test_every_form_of_the_functional_collectives():
    passed(ranks(python(PROGRAMS / "functional_forms.py"), ALL, timeout=60))


def test_issuing_a_call_takes_as_many_steps_with_2000_outstanding_as_with_10():
    passed(ranks(python(PROGRAMS / "many_outstanding.py"), ALL, timeout=100))

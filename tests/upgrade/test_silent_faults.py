"""Faults of old RETURNN that end with the exit status 0. We warn of them, and change no number."""

import re
from pathlib import Path

import pytest
from support import NEW, passed, python, ranks, run
from support.training import NO_WORKERS, rnn, tensors, write_config

PROGRAMS = Path(__file__).with_name("programs")
pytestmark = pytest.mark.torch
SHARDED = NO_WORKERS + (PROGRAMS / "sharded_files.py").read_text()
NEWBOB = (
    NO_WORKERS
    + """
learning_rate_control, learning_rate_control_error_measure = "newbob_abs", "dev_loss_worse"
newbob_error_threshold, num_epochs = 0.0, 3
train = {**train, "num_seqs": 10}

def train_step(*, _step=train_step, **arguments):
    from __main__ import engine
    print(f"RATE {engine.epoch}:{engine.learning_rate}")
    _step(**arguments)
    if not arguments["model"].training:  # the dev score gets worse, and the other better
        rf.get_run_ctx().mark_as_loss(name="worse", loss=torch.tensor(float(engine.epoch)))
"""
)
SILENT = {"RETURNN_DIST_COMPAT_SKIP": "warn_of_lost_data,warn_of_drifting_rates"}


def train(folder, version, extra, env=None, size=2):
    config = write_config(folder, extra=extra)
    results = passed(ranks(rnn(config, stand_in=True), env, version, cwd=folder, size=size))
    return results, [[line for line in result.ours if "warning" in line] for result in results]


def assert_that_no_number_changes_and_one_rank_is_not_warned(warned, version, extra):
    silent, alone = warned / "silent", warned / "alone"
    assert train(silent, version, extra, SILENT)[1] == [[], []]
    assert tensors(max(warned.glob("models/*[0-9].pt"))) == tensors(
        max(silent.glob("models/*[0-9].pt"))
    )
    assert train(alone, version, extra, size=1)[1] == [[]]


def doctors_warning(folder, version):
    output = run(
        python("-m", "returnn_dist_compat", "doctor", "returnn.config"), returnn=version, cwd=folder
    ).output
    return " ".join(output.split()).partition("WARN silent")[2]


@pytest.mark.parametrize(
    "version, more, seen",
    [
        ("1.20250725.163756", "", 8),
        ("1.20250725.163756", "sub_dataset_options = {'_num_shards': 1, '_shard_index': 0}", 16),
        (NEW, "", 8),
        (NEW, "train['sharding_fix'] = True", 16),
    ],
    ids=["old", "old, with our way out", "newest", "newest, cured"],
)
def test_lost_data_is_warned_of_exactly_where_it_is_lost(tmp_path, version, more, seen):
    results, (first, second) = train(tmp_path, version, SHARDED + more)
    assert len({tag for result in results for tag in re.findall(r"seq\d\d", result.output)}) == seen
    assert second == []
    assert [("see only 1/2 of it (50%)" in line) for line in first] == [True] * (seen == 8)
    if "_num_shards" not in more:
        assert ("see only 1/2" in doctors_warning(tmp_path, version)) == (seen == 8)
    if seen == 8 and version != NEW:
        assert_that_no_number_changes_and_one_rank_is_not_warned(tmp_path, version, SHARDED)


def test_a_failure_of_the_check_for_lost_data_costs_only_its_warning(tmp_path):
    broken = "from returnn_dist_compat.upgrade import silent_faults\nsilent_faults.lost_data = None"
    for warnings in train(tmp_path, NEW, SHARDED + broken)[1]:
        assert len(warnings) == 1
        assert "cannot tell whether this dataset loses data (TypeError" in warnings[0]


@pytest.mark.parametrize(
    "version, more, drifts",
    [
        ("1.20231230.164342", "", True),
        ("1.20231230.164342", "learning_rates = [0.02, 0.01, 0.005]", False),
        ("1.20231230.164342", "learning_rate_control = 'constant'", False),
        ("1.20240129.140703", "", False),
    ],
    ids=["old", "old, with our way out", "old, constant", "cured"],
)
def test_drifting_rates_are_warned_of_exactly_where_they_drift(tmp_path, version, more, drifts):
    results, (first, second) = train(tmp_path, version, NEWBOB + more)
    rates = [set(re.findall(r"RATE (\S+)", result.output)) for result in results]
    assert len(rates[0]) == 3
    assert (rates[0] != rates[1]) == drifts
    assert second == []
    assert [("only rank 0 gets the dev score" in line) for line in first] == [True] * drifts
    if not more:
        assert ("only rank 0 gets" in doctors_warning(tmp_path, version)) == drifts
    if drifts:
        assert_that_no_number_changes_and_one_rank_is_not_warned(tmp_path, version, NEWBOB)

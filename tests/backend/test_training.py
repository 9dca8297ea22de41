"""Whole two-rank trainings of the configs in `configs/`."""

import re
from pathlib import Path

import pytest
from support import (
    COMBINED,
    CONFIGS,
    NEW,
    NO_CPU_BACKEND,
    OLD,
    PACKAGE,
    STOCK,
    failed,
    new_python,
    passed,
    python,
    ranks,
    release,
    run,
    torch_version,
    torchrun,
)
from support.training import EARLY_DDP, GPU_HOST, NO_WORKERS, dev_error, rnn, tensors, write_config

pytestmark = pytest.mark.torch
# From the second step of an epoch to its tenth, no function of the package may run by itself.
WATCH = f"""
import sys

def _watch(frame, event, argument):
    if event == "call" and frame.f_code.co_filename.startswith({str(PACKAGE)!r}):
        print("RAN IN A STEP:", frame.f_code.co_name)

def train_step(*, _step=train_step, _calls=[], **arguments):
    _calls.append(None)
    sys.setprofile(_watch if 2 <= len(_calls) < 10 else None)
    # As some of RETURNN's own layers do.
    __import__("returnn.torch.distributed").torch.distributed.get_ctx()
    if len(_calls) == 5:  # the one call that the watch has to see
        sys.modules["returnn_dist_compat"].is_installed()
    _step(**arguments)
"""


@pytest.mark.parametrize("base", ["ddp", "param_averaging"])
@pytest.mark.parametrize(
    "version, stand_in, by_hand", [(OLD, True, COMBINED), (NEW, False, "gloo")], ids=["old", "new"]
)
def test_the_weights_equal_those_of_a_config_fixed_by_hand(
    tmp_path, base, version, stand_in, by_hand
):
    hooked = write_config(tmp_path / "hooked", base, NO_WORKERS + WATCH)
    fixed = write_config(
        tmp_path / "fixed", base, NO_WORKERS + f"torch_distributed['backend'] = {by_hand!r}"
    )
    text = hooked.read_bytes()
    results = passed(ranks(rnn(hooked, stand_in=stand_in), returnn=version, cwd=hooked.parent))
    passed(ranks(rnn(fixed, stand_in=stand_in), STOCK, version, cwd=fixed.parent))

    for name in ("epoch.002.pt", "epoch.002.opt.pt"):
        assert tensors(hooked.parent / "models" / name) == tensors(fixed.parent / "models" / name)
    assert dev_error(hooked.parent) < 0.05  # guessing gives 0.9
    assert hooked.read_bytes() == text
    assert [re.findall(r"RAN IN A STEP:\s+(\w+)", result.output) for result in results] == [
        ["is_installed"]
    ] * 2


def test_the_nccl_config_fails_on_stock_and_trains_under_torchrun_with_its_data_workers(tmp_path):
    command = release(OLD) / "rnn.py", GPU_HOST, CONFIGS / "nccl.config"
    failed(run(torchrun(*command), STOCK, cwd=tmp_path), NO_CPU_BACKEND)
    result = passed(run(torchrun(*command), cwd=tmp_path))
    assert set(result.acted) == {"backend", "data_workers"}
    assert result.acted.count("backend") == 2
    assert dev_error(tmp_path) < 0.05


def test_returnns_copy_of_torch_2_0s_ddp_still_averages_the_gradients(tmp_path):
    early, later = (write_config(tmp_path / name, extra=EARLY_DDP) for name in ("early", "later"))
    by_hand = (
        "import torch.distributed as d; d.init_process_group = lambda *_, "
        "init=d.init_process_group, **__: init('gloo')"
    )
    stock = write_config(tmp_path / "stock", extra=f"{EARLY_DDP}\n{by_hand}")
    failed(
        ranks(rnn(stock, stand_in=True), STOCK, "1.20231119.3753", size=1),
        "no attribute 'num_iterations'",
    )
    passed(ranks(rnn(early, stand_in=True), returnn="1.20231119.3753", cwd=early.parent))
    # This RETURNN uses torch's own DDP.
    passed(ranks(rnn(later, stand_in=True), returnn="1.20231230.164342", cwd=later.parent))
    assert tensors(early.parent / "models/epoch.002.pt") == tensors(
        later.parent / "models/epoch.002.pt"
    )


def test_no_config_mentions_the_package():
    texts = [path.read_text().replace("-", "_") for path in CONFIGS.glob("*.config")]
    assert len(texts) == 3
    assert not any("dist_compat" in text for text in texts)


def test_a_plain_config_loads_nothing_that_only_all_needs(tmp_path):
    files = (
        "[module.__file__ for name, module in sys.modules.items() if "
        "name.startswith('returnn_dist')]"
    )
    step = (
        f"import sys\ndef train_step(_step=train_step, **given): print('LOADED', {files}), "
        "_step(**given)"
    )
    config = write_config(tmp_path, extra=NO_WORKERS + step)
    output = passed(ranks(rnn(config, stand_in=True), returnn=OLD, cwd=tmp_path))[0].output
    files = [Path(file) for file in eval(re.findall("LOADED (.*)", output)[-1])]
    assert PACKAGE / "backend/constructor.py" in files
    assert {it.stem for it in files if "any_program" in it.parts} == set()


SLOW_EVALUATION = """
import datetime, time, torch.distributed as dist

eval_datasets, num_epochs = {"devtrain": {**dev, "fixed_random_seed": 2}}, 1
# A STAND-IN for the 30 minutes that a group waits for by default.
for _module in (dist.constants, dist.distributed_c10d):
    _module.default_pg_timeout = datetime.timedelta(seconds=5)

def train_step(*, model, _step=train_step, _slow=[7], **arguments):
    if not model.training and _slow:  # only rank 0 evaluates
        time.sleep(_slow.pop())
    _step(model=model, **arguments)
"""


@pytest.mark.waits
@pytest.mark.skipif(
    torch_version() < (2, 2), reason="this torch has no default that we can shorten"
)
def test_the_timeout_outlasts_a_slow_evaluation_of_two_sets_on_returnn_of_july_2024(tmp_path):
    def train(name, env, more=""):
        config = write_config(tmp_path / name, extra=NO_WORKERS + SLOW_EVALUATION + more)
        return ranks(
            rnn(config, stand_in=True), env, "1.20240719.172149", cwd=config.parent, grace=0
        )

    # The control has the long timeout on RETURNN's own group alone.
    by_hand = (
        "import functools; dist.init_process_group = functools.partial("
        "dist.init_process_group, timeout=datetime.timedelta(seconds=120))"
    )
    log = failed(train("control", {}, by_hand)[1], "dataloader.py", "new_group").output
    (tmp_path / "log").write_text(log)
    explained = run(new_python("-m", "returnn_dist_compat", "explain", tmp_path / "log")).output
    assert "waited too long in the DataLoader" in explained

    results = passed(train("cured", {"RETURNN_DIST_COMPAT_TIMEOUT": 120}))
    assert "devtrain" in results[0].output
    assert "timeout" in results[1].acted


@pytest.mark.parametrize("name", ["_C._distributed_c10d.Work", "distributed.Backend._plugins"])
def test_a_private_name_that_a_plain_gloo_job_does_not_need_may_go(tmp_path, name):
    own_users = "import torch._dynamo, torch.distributed.tensor"  # torch would have adapted those
    extra = f"{NO_WORKERS}torch_distributed = {{'backend': 'gloo'}}\n{own_users}\ndel torch.{name}"
    for result in passed(
        ranks(rnn(write_config(tmp_path, extra=extra)), returnn=NEW, cwd=tmp_path)
    ):
        assert len(result.ours) == 1
        assert "uses 'gloo'" in result.ours[0]


def test_a_backend_is_chosen_without_torchs_private_name_for_the_accelerator():
    program = (
        "import torch, returnn_dist_compat as it; del torch._C._get_accelerator; "
        "print(it.resolve_backend()[0])"
    )
    assert passed(run(python("-c", program), {"CUDA_VISIBLE_DEVICES": ""})).output.strip() == "gloo"

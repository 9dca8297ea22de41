"""What a load by RETURNN may build, and what it may not."""

import collections
import enum
import functools
import os
import pickle

import numpy as np
import pytest
import torch
from support import OLD, STOCK, failed, passed, python, run, torch_version

from returnn_dist_compat import checkpoints

strict = pytest.mark.skipif(torch_version() < (2, 6), reason="this torch loads any file")


class Decay(enum.Enum):
    SOME = 1


class Rules:
    class Nested:
        pass

    def __init__(self):
        self.skipped = {torch.nn.LayerNorm}

    def __eq__(self, other):
        return type(other) is Rules and other.skipped == self.skipped

    @staticmethod
    def static():
        pass

    def method(self):
        pass


def function(*_):
    pass


class Call:
    def __init__(self, *call):
        self.call = call

    def __reduce__(self):
        return self.call[0], self.call[1:]


@pytest.fixture
def reload(tmp_path):
    def save_and_load(value, options=None):
        torch.save(value, tmp_path / "epoch.opt.pt")
        return checkpoints.load(torch.load, options, tmp_path / "epoch.opt.pt")

    return save_and_load


@strict
@pytest.mark.parametrize("kind", "float16 float32 float64 longdouble int32 int64 uint8 bool_ complex64 str_".split())
def test_numpy_values(reload, tmp_path, kind):
    values = [getattr(np, kind)(3), np.array(3, kind), np.array([1, 2], kind)]
    loaded = reload(values)
    assert [(type(it), it.dtype, it.tolist()) for it in loaded] == [(type(it), it.dtype, it.tolist()) for it in values]
    with pytest.raises(pickle.UnpicklingError):
        torch.load(tmp_path / "epoch.opt.pt")


@strict
@pytest.mark.parametrize(
    "value",
    [torch.nn.Embedding, function, torch.tanh, Rules.Nested, Rules.static, Rules(), Decay.SOME, frozenset([Rules])],
    ids=lambda value: getattr(value, "__name__", type(value).__name__),
)
def test_an_object_loads_only_if_the_running_config_names_it(reload, value):
    options = {"class": "adamw", "deep": [({"inside": value},)]}
    assert reload(options, options) == options
    with pytest.raises(pickle.UnpicklingError, match="neither a plain numpy value nor named"):
        reload(options, {"class": "adamw"})


@strict
def test_partials_methods_and_other_containers(reload):
    options = collections.OrderedDict(a=functools.partial(function, Rules, key=np.float32(2)), b=Rules().method)
    loaded = reload(options, options)
    assert (loaded["a"].func, loaded["a"].args, loaded["a"].keywords) == (function, (Rules,), {"key": 2})
    assert loaded["b"].__func__ is Rules.method


@strict
def test_any_other_object_is_refused_by_name_and_not_called(reload, tmp_path):
    witness = tmp_path / "called"
    with pytest.raises(pickle.UnpicklingError) as error:
        reload(
            {"optimizer_opts": Call(os.mkdir, str(witness))}, {"check": functools.partial(function), "x": Rules.static}
        )
    assert all(it in str(error.value) for it in (str(tmp_path / "epoch.opt.pt"), "posix.mkdir", "add_safe_globals"))
    assert not witness.exists()
    torch.load(tmp_path / "epoch.opt.pt", weights_only=False)
    assert witness.exists()


@strict
@pytest.mark.parametrize(
    "value",
    [Call(getattr, Rules.static, "__globals__"), Call(getattr, Rules, "method"), np.array([None], object)],
    ids=["the globals of a named function", "another method of a named class", "an array of objects"],
)
def test_what_is_allowed_opens_no_way_to_more(reload, value):
    with pytest.raises(pickle.UnpicklingError, match="Cannot load .*epoch.opt.pt"):
        reload(value, {"check": Rules.static})


@strict
def test_the_users_allow_list_counts_and_is_left_as_it_was(reload):
    with torch.serialization.safe_globals([Rules, np.dtype, (np.ndarray, "numpy.ndarray")]):
        before = set(torch.serialization.get_safe_globals())
        assert reload([Rules, np.float64(1)]) == [Rules, 1]
        with pytest.raises(pickle.UnpicklingError):
            reload(function)
        assert set(torch.serialization.get_safe_globals()) == before


RATES = """
    import numpy as np, returnn.torch.engine
    from returnn.learning_rate_control import ConstantLearningRate
    written = ConstantLearningRate(1.0, default_learning_rates=[np.float64(0.5)], filename="rates")
    # Scores, and what `dynamic_learning_rate` returned, are written with their type.
    rates = [np.float32(0.25), np.float16(0.125), np.int64(1), np.array(0.5), np.array(0.5, "f"), np.float64("inf")]
    written.epoch_data[1].error.update({f"score{n}": rate for n, rate in enumerate(rates)})
    written.save()
    read = ConstantLearningRate(default_learning_rate=1.0, filename="rates")
    assert read.get_learning_rate_for_epoch(1) == 0.5 and list(read.epoch_data[1].error.values()) == rates
"""


@pytest.mark.skipif(torch_version() < (2, 6) and np.__version__ < "2", reason="nothing is patched here")
@pytest.mark.parametrize("version", ["1.20240129.140703", OLD])
def test_the_learning_rate_file(version):
    failed(run(python(RATES), STOCK, version), "is not defined")
    passed(run(python(RATES), returnn=version))


@pytest.mark.skipif(torch_version() >= (2, 6) or np.__version__ >= "2", reason="needs torch before 2.6, and numpy 1")
def test_nothing_is_patched_where_nothing_is_needed():
    code = """
        from returnn.torch.engine import Engine, Updater
        from returnn.learning_rate_control import LearningRateControl
        for method in (Engine._load_model, Updater.load_optimizer, LearningRateControl.load):
            assert not hasattr(method, "__wrapped__")
    """
    passed(run(python(code), returnn=OLD))

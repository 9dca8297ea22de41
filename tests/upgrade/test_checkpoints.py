"""What a load by RETURNN may build, and what it may not."""

import argparse
import collections
import enum
import functools
import optparse
import os
import pickle
import threading
import types
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
from support import OLD, STOCK, failed, passed, python, run, torch_version

from returnn_dist_compat.hooking.patching import Patches, originals
from returnn_dist_compat.upgrade import checkpoints

PROGRAMS = Path(__file__).with_name("programs")
pytestmark = pytest.mark.torch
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


@pytest.fixture(autouse=True)
def patched_torch():
    with Patches() as patches:
        checkpoints.patch_torch(torch, patches)
        yield


def load(options, path):
    """Load as RETURNN does, whose config has these options for the optimizer."""
    return checkpoints.load(originals[torch.load], "checkpoints", options, path)


@pytest.fixture
def reload(tmp_path):
    def save_and_load(value, options=None):
        torch.save(value, tmp_path / "epoch.opt.pt")
        return load(options, tmp_path / "epoch.opt.pt")

    return save_and_load


@strict
@pytest.mark.parametrize(
    "kind", "float16 float32 float64 longdouble int32 int64 uint8 bool_ complex64 str_".split()
)
def test_numpy_values(reload, tmp_path, kind):
    values = [getattr(np, kind)(3), np.array(3, kind), np.array([1, 2], kind)]
    loaded = reload(values)
    assert [(type(it), it.dtype, it.tolist()) for it in loaded] == [
        (type(it), it.dtype, it.tolist()) for it in values
    ]
    with pytest.raises(pickle.UnpicklingError):
        originals[torch.load](tmp_path / "epoch.opt.pt")


@strict
@pytest.mark.parametrize("kind", [argparse.Namespace, optparse.Values, types.SimpleNamespace])
def test_a_plain_holder_of_attributes_loads_and_what_it_holds_is_still_checked(
    reload, tmp_path, kind
):
    holder = kind()
    holder.width, holder.inner = 16, argparse.Namespace(rate=np.float64(0.1))
    assert reload({"args": holder}) == {"args": holder}
    with pytest.raises(pickle.UnpicklingError):
        originals[torch.load](tmp_path / "epoch.opt.pt")
    holder.width = Call(function)
    with pytest.raises(pickle.UnpicklingError, match="function"):
        reload(holder)


@strict
@pytest.mark.parametrize(
    "value",
    [
        torch.nn.Embedding,
        function,
        torch.tanh,
        Rules.Nested,
        Rules.static,
        Rules(),
        Decay.SOME,
        frozenset([Rules]),
    ],
    ids=lambda value: getattr(value, "__name__", type(value).__name__),
)
def test_an_object_loads_only_if_the_running_config_names_it(reload, value):
    options = {"class": "adamw", "deep": [({"inside": value},)]}
    assert reload(options, options) == options
    with pytest.raises(pickle.UnpicklingError, match="neither a plain value nor named"):
        reload(options, {"class": "adamw"})


@strict
def test_partials_methods_and_other_containers(reload):
    options = collections.OrderedDict(
        a=functools.partial(function, Rules, key=np.float32(2)), b=Rules().method
    )
    loaded = reload(options, options)
    assert (loaded["a"].func, loaded["a"].args, loaded["a"].keywords) == (
        function,
        (Rules,),
        {"key": 2},
    )
    assert loaded["b"].__func__ is Rules.method


@strict
def test_any_other_object_is_refused_by_name_and_not_called(reload, tmp_path):
    witness = tmp_path / "called"
    with pytest.raises(pickle.UnpicklingError) as error:
        reload(
            {"optimizer_opts": Call(os.mkdir, str(witness))},
            {"check": functools.partial(function), "x": Rules.static},
        )
    assert all(
        it in str(error.value)
        for it in (str(tmp_path / "epoch.opt.pt"), "posix.mkdir", "add_safe_globals")
    )
    assert not witness.exists()
    torch.load(tmp_path / "epoch.opt.pt", weights_only=False)
    assert witness.exists()


@strict
@pytest.mark.parametrize(
    "value",
    [
        Call(getattr, Rules.static, "__globals__"),
        Call(getattr, Rules, "method"),
        np.array([None], object),
    ],
    ids=[
        "the globals of a named function",
        "another method of a named class",
        "an array of objects",
    ],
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


@strict
@pytest.mark.parametrize(
    "value", [np.array([]), np.zeros((0, 3), "int32"), np.array([], "U3")], ids=repr
)
def test_an_empty_array(reload, value):
    assert (reload(value).shape, reload(value).dtype) == (value.shape, value.dtype)
    with pytest.raises(TypeError):  # and that opens no way to allocate
        reload(Call(bytes, 10**6))


@strict
def test_the_users_own_getattr_wins_over_ours(reload):
    with torch.serialization.safe_globals([getattr]):
        for _ in range(20):  # torch keeps them in a set, and ours is a new object each time
            assert reload(Call(getattr, Rules, "method"), {"check": Rules.static}) is Rules.method


_both_are_loading = threading.Barrier(2, timeout=20)


def meet():
    _both_are_loading.wait()


@strict
def test_loads_in_two_threads_keep_their_own_allowance(tmp_path):
    torch.save([Call(meet), np.float64(1), Call(meet), function], tmp_path / "a.pt")
    stock = torch._weights_only_unpickler._get_user_allowed_globals
    with ThreadPoolExecutor(2) as pool:
        allowed, refused = (
            pool.submit(load, options, tmp_path / "a.pt") for options in ([meet, function], meet)
        )
    assert allowed.result()[1:] == [
        1,
        None,
        function,
    ]
    assert "it needs test_checkpoints.function" in str(refused.exception())
    assert torch._weights_only_unpickler._get_user_allowed_globals is stock


DAMAGES = {
    "empty": lambda data: b"",
    "cut off": lambda data: data[: len(data) // 2],
    "zeros": lambda data: bytes(len(data)),
    "a text": lambda data: b"version https://git-lfs.github.com/spec/v1\n",
    "a name overwritten": lambda data: data.replace(b"_rebuild_tensor_v2", b"_rebuild_tensXr_v2"),
    "an instruction overwritten": lambda data: data.replace(b"\x80\x02}", b"\x80\x02\xff"),
}


@strict
@pytest.mark.parametrize("damage", DAMAGES)
def test_a_damaged_file_is_called_damaged_and_its_error_stays_torchs_own(tmp_path, damage):
    path = tmp_path / "epoch.001.pt"
    torch.save({"model": torch.ones(5000)}, path)
    path.write_bytes(DAMAGES[damage](path.read_bytes()))
    with pytest.raises(Exception) as stock:  # noqa: B017
        originals[torch.load](path)
    with pytest.raises(stock.type, match="epoch.001.pt: the file is damaged") as error:
        load(None, path)
    assert str(error.value).startswith(str(stock.value))
    assert "trust" not in str(error.value).splitlines()[-1]


@strict
def test_a_refusal_keeps_torchs_words_by_which_libraries_fall_back(reload):
    with pytest.raises(pickle.UnpicklingError, match="(?s)^Weights only load.*Unsupported global"):
        reload(function)


@strict
def test_a_pool_of_threads_piles_no_wrappers_up(tmp_path):
    torch.save([np.float64(1), Rules], tmp_path / "a.pt")
    before = torch._weights_only_unpickler._get_user_allowed_globals
    with torch.serialization.safe_globals([Rules]), ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda _: load(None, tmp_path / "a.pt"), range(500)))
    assert results == [[1, Rules]] * 500
    assert torch._weights_only_unpickler._get_user_allowed_globals is before


@strict
def test_a_missing_file_is_not_called_damaged(tmp_path):
    with pytest.raises(FileNotFoundError):
        load(None, tmp_path / "gone.pt")


@strict
def test_a_sound_file_of_the_oldest_format_is_not_called_damaged_and_loads_once_trusted(
    tmp_path, monkeypatch
):
    torch.save([torch.ones(2), function], tmp_path / "old.pt", _use_new_zipfile_serialization=False)
    reason = (
        "not in the zipfile format"
        if torch_version() >= (2, 16)
        else "it needs test_checkpoints.function"
    )
    with pytest.raises(pickle.UnpicklingError, match=reason):
        load(None, tmp_path / "old.pt")
    monkeypatch.setenv("TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD", "1")
    with pytest.warns(UserWarning, match="TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD"):
        tensor, loaded = load(None, tmp_path / "old.pt")
    assert tensor.tolist() == [1, 1]
    assert loaded is function


RATES = PROGRAMS / "rates_file.py"


@pytest.mark.skipif(
    torch_version() < (2, 6) and np.__version__ < "2", reason="nothing is patched here"
)
@pytest.mark.parametrize("version", ["1.20240129.140703", OLD])
def test_the_learning_rate_file(version):
    failed(run(python(RATES), STOCK, version), "is not defined")
    passed(run(python(RATES), {"RETURNN_DIST_COMPAT_SKIP": "plain_learning_rates"}, version))
    passed(run(python(RATES), returnn=version))


@pytest.mark.skipif(
    torch_version() >= (2, 6) or np.__version__ >= "2", reason="needs torch before 2.6, and numpy 1"
)
def test_nothing_is_patched_where_nothing_is_needed():
    code = """
        import torch
        from returnn.torch.engine import Updater
        from returnn.learning_rate_control import LearningRateControl
        for method in (torch.load, Updater.load_optimizer, LearningRateControl.save):
            assert not hasattr(method, "__wrapped__")
    """
    passed(run(python(code), returnn=OLD))


@strict
def test_an_enums_member_loads_by_its_name_and_no_other_attribute_does(reload):
    """So Python 3.11.2, which Debian 12 has, pickles it."""
    options = {"decay": Decay.SOME}
    assert reload(Call(getattr, Decay, "SOME"), options) is Decay.SOME
    with pytest.raises(pickle.UnpicklingError, match="getattr.Decay, '__class__'"):
        reload(Call(getattr, Decay, "__class__"), options)

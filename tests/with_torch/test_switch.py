"""Switching the package on and off, and what it does to an interpreter that never trains."""

import pytest
from support import OLD, ROOT, STOCK, passed, python, run


def test_a_start_loads_one_file_of_ours_and_prints_nothing():
    code = "import sys; print(*sorted(name for name in sys.modules if name.startswith(('returnn', 'torch'))))"
    assert passed(run(python(code))).output == "returnn_dist_compat\n"


def test_the_import_needs_no_module_beyond_those_of_a_bare_start():
    code = """
        import os, sys
        sys.path.insert(0, sys.argv[1])
        before = set(sys.modules)
        import returnn_dist_compat
        print(*set(sys.modules) - before, returnn_dist_compat.is_installed())
    """
    command = python(code, ROOT)
    assert passed(run([command[0], "-S", *command[1:]])).output == "returnn_dist_compat True\n"


@pytest.mark.parametrize(
    "value, on",
    [("", True), ("1", True), (" On ", True), ("ALL", True), ("0", False), (" OFF", False), ("false", False)],
)
def test_the_variable_as_people_type_it(value, on):
    code = "import returnn_dist_compat as it; it.install(); print(it.is_installed())"
    assert passed(run(python(code), {"RETURNN_DIST_COMPAT": value})).output == f"{on}\n"


def test_an_unknown_value_warns_once_even_where_warnings_are_errors():
    code = "import returnn_dist_compat as it; it.install(); assert it.is_installed()"
    result = passed(run(python(code), {"RETURNN_DIST_COMPAT": "maybe", "PYTHONWARNINGS": "error"}))
    assert len(result.ours) == 1 and "'maybe' is not one of 0, 1, all" in result.ours[0]


SNAPSHOT = """
    import sys, returnn_dist_compat as compat
    compat.uninstall()
    import torch, torch.distributed as dist, returnn.torch.engine
    from returnn.learning_rate_control import LearningRateControl
    from returnn.torch.distributed import DistributedContext
    from returnn.util.basic import BackendEngine

    torchs = [torch, dist, dist.distributed_c10d, dist.ProcessGroup]
    returnns = [DistributedContext, BackendEngine, LearningRateControl, returnn.torch.engine.Engine]
    returnns.append(returnn.torch.updater.Updater)
    stock, finders = {owner: dict(vars(owner)) for owner in torchs + returnns}, list(sys.meta_path)

    def changed(owners):
        return [name for owner in owners for name, value in stock[owner].items() if vars(owner)[name] is not value]
"""


def test_install_and_uninstall_repeat_and_bring_back_the_very_same_objects():
    code = """
    for everywhere in (False, True, False):
        compat.install(everywhere)
        once = DistributedContext.__init__
        compat.install(everywhere)
        assert compat.is_installed() and DistributedContext.__init__ is once and "__init__" in changed(returnns)
        assert bool(changed(torchs)) == everywhere
        compat.uninstall()
        compat.uninstall()
        assert not compat.is_installed() and not changed(torchs + returnns) and sys.meta_path == finders
    """
    assert passed(run(python(SNAPSHOT + code), returnn=OLD)).ours == []


def test_switched_off_nothing_is_hooked_even_on_request():
    code = """
    compat.install(everywhere=True)
    assert not compat.is_installed() and not changed(torchs + returnns) and sys.meta_path == finders
    """
    passed(run(python(SNAPSHOT + code), STOCK, OLD))


@pytest.fixture
def future_returnn(tmp_path):
    """A made-up RETURNN of the future, whose `torch/distributed.py` a test writes."""
    (tmp_path / "returnn/torch").mkdir(parents=True)
    for package in ("returnn", "returnn/torch"):
        (tmp_path / package / "__init__.py").touch()
    return tmp_path / "returnn/torch/distributed.py"


def test_a_returnn_without_the_seam_warns_once_and_imports(future_returnn, tmp_path):
    future_returnn.write_text("answer = 42\n")
    code = """
        import importlib, returnn.torch.distributed as module
        assert importlib.reload(module).answer == 42 and type(module.__loader__).__name__ == "SourceFileLoader"
    """
    result = passed(run(python(code), cwd=tmp_path))
    assert len(result.ours) == 1 and "cannot hook this version of returnn.torch.distributed" in result.ours[0]


def test_an_import_error_is_not_hidden(future_returnn, tmp_path):
    future_returnn.write_text("import a_missing_module\n")
    result = run(python("import returnn.torch.distributed"), cwd=tmp_path)
    assert result.output.endswith("No module named 'a_missing_module'\n") and not result.ours


def test_a_patch_laid_over_ours_stays_and_ours_stops_acting(future_returnn, tmp_path):
    future_returnn.write_text("class DistributedContext:\n    def __init__(self): self.built = True\n")
    code = """
        import sys, returnn_dist_compat
        from returnn.torch.distributed import DistributedContext
        ours = DistributedContext.__init__
        DistributedContext.__init__ = theirs = lambda self: ours(self)
        returnn_dist_compat.uninstall()
        assert DistributedContext.__init__ is theirs and DistributedContext().built and "torch" not in sys.modules
    """
    passed(run(python(code), cwd=tmp_path))

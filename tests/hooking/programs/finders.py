"""Imports a module that we wait for, in circumstances that invite a finder to call itself."""

import copy
import importlib
import importlib.util
import pickle
import runpy
import sys

import returnn_dist_compat

NAME = "returnn.util.basic"


class AsksEveryFinder:
    """As wrapt's does, with a guard of its own."""

    searching = False

    def find_spec(self, name, path=None, target=None):
        if name != NAME or self.searching:
            return None
        self.searching = True
        try:
            return importlib.util.find_spec(name)
        finally:
            self.searching = False


class AsksTheOthers:
    """With no guard."""

    def find_spec(self, name, path=None, target=None):
        others = (finder for finder in sys.meta_path if finder is not self) if name == NAME else ()
        return next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)


way = sys.argv[1]
if way == "reload":
    importlib.reload(importlib.reload(returnn_dist_compat))
    assert [it.__module__ for it in sys.meta_path].count("returnn_dist_compat") == 1
elif way == "two copies":
    runpy.run_path(f"{sys.argv[2]}/returnn_dist_compat/_bootstrap.py")["switch_on"]("other")
elif way == "asking finder before":
    sys.meta_path.insert(0, AsksEveryFinder())
elif way == "asking finder behind":
    sys.meta_path.insert(1, AsksTheOthers())
else:
    spec = importlib.util.find_spec("returnn.learning_rate_control")
    for duplicate in (
        copy.copy(spec.loader),
        copy.deepcopy(spec).loader,
        pickle.loads(pickle.dumps(spec)).loader,
    ):
        assert duplicate.get_filename() == spec.origin

module = importlib.import_module(NAME)
if way == "reload":
    importlib.reload(module)
assert hasattr(module.custom_exec, "__wrapped__")
if way != "two copies":
    returnn_dist_compat.uninstall()
    assert not hasattr(module.custom_exec, "__wrapped__")

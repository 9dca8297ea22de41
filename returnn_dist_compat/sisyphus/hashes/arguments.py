"""Describe a job's arguments, so that those of a live job and of a saved one can be compared.

Nothing here asks for a hash. An object is taken apart as pickle does it, since that is all that an
old `job.save` has kept of it.
"""

from __future__ import annotations

import copyreg
import enum
import functools
import inspect
import os
import pathlib
import sys
from typing import Any, Callable, Iterable, Mapping

from ..files import sisyphus_settings
from .differences import Value

_MOST_VALUES = 1_000_000  # in one job's arguments


class UnpickledJob:
    """Takes the place of each job in an old `job.save`, which would overwrite the live one."""

    def __new__(cls, *_: object) -> UnpickledJob:
        """Ignore the id that Sisyphus passes."""
        return super().__new__(cls)

    def __setstate__(self, state: Any) -> None:
        # A job's own `__getstate__` may put its attributes into a tuple.
        for part in state if isinstance(state, (tuple, list)) else [state]:
            if isinstance(part, dict):
                vars(self).update(part)


def describe(values: Mapping[str, object], short_path: Callable[[str], str]) -> dict[str, Value]:
    """Return each plain value by its place, such as `config['layers'][0]`.

    `short_path` rewrites the text of each `tk.Path`. This raises for what cannot be taken apart.
    """
    walk = _Walk(short_path)
    for name, value in values.items():
        walk.add(name, name, value)
    return walk.found


class _Walk:
    """Collects the plain values inside objects."""

    def __init__(self, short_path: Callable[[str], str]) -> None:
        self.found: dict[str, Value] = {}
        self._short_path = short_path
        self._open: set[int] = set()  # the objects that the walk is inside of

    def add(self, place: str, key: str, value: Any) -> None:
        """Describe one value. `key` is the last name in its `place`."""
        sisyphus = sys.modules["sisyphus"]
        if type(value) is str:
            self._note(place, Value(value, key, is_string=True))
        elif (text := _plain_text(value)) is not None:
            self._note(place, Value(text, key))
        elif isinstance(value, sisyphus.job_path.AbstractPath):
            self._add_path(place, key, value)
        elif isinstance(value, (sisyphus.Job, UnpickledJob)):
            self._note(place, Value(self._short_path(_id_of(value)), key))
        elif id(value) in self._open:
            self._note(place, Value("(a cycle)", key))
        else:
            self._open.add(id(value))
            self._add_parts(place, key, value)
            self._open.remove(id(value))

    def _note(self, place: str, value: Value) -> None:
        """Record one plain value under its place among the arguments."""
        if len(self.found) > _MOST_VALUES:
            raise ValueError("the arguments are too large to compare")
        while place in self.found:  # two keys of a dict may have the same description
            place += " again"
        self.found[place] = value

    def _add_path(self, place: str, key: str, path: Any) -> None:
        """Record where a `tk.Path` leads, and its `hash_overwrite`."""
        settings = sisyphus_settings()
        if path.creator is None:  # a newer Sisyphus saves every path so, and makes it absolute
            text = os.path.join(settings.BASE_DIR, path.path)
        else:
            text = f"{_id_of(path.creator)}/{settings.JOB_OUTPUT}/{path.path}"
        self._note(place, Value(f"<Path {self._short_path(text)}>", key))

        overwrite = vars(path).get("_hash_overwrite", vars(path).get("hash_overwrite"))
        if overwrite is not None:
            parts = overwrite if isinstance(overwrite, tuple) else [overwrite]
            names = [it if isinstance(it, str) else _id_of(it) for it in parts if it is not None]
            text = f"hash_overwrite={'/'.join(names)!r}"
            self._note(f"{place}.hash_overwrite", Value(text))

    def _add_parts(self, place: str, key: str, value: Any) -> None:
        """Record the type of a container or object, and everything that it holds."""
        kind = type(value)
        if kind not in (list, dict) or not value:
            name = f"{kind.__module__}.{kind.__qualname__}".replace("builtins.", "")
            self._note(f"type({place})", Value(name, f"type({key})"))
        if kind in (list, tuple):
            self._add_items(place, key, value)
        elif kind in (set, frozenset):
            for text in sorted(map(self._in_one_line, value)):
                self._note(f"{place}{{{text}}}", Value(text, f"an item of {key}"))
        elif kind is dict:
            self._add_entries(place, value.items())
        elif kind is functools.partial:  # what it pickles depends on whether it was hashed before
            parts = {"func": value.func, "args": value.args, "keywords": value.keywords}
            self._add_attributes(place, {**parts, **vars(value)})
        elif kind.__module__.partition(".")[0] in ("numpy", "torch") and hasattr(kind, "tolist"):
            self._note(place, Value(f"{value.tolist()!r} as {value.dtype}", key, is_string=True))
        else:
            self._add_object(place, key, value)

    def _add_items(self, place: str, key: str, items: Iterable[object]) -> None:
        for index, item in enumerate(items):
            self.add(f"{place}[{index}]", f"{key}[{index}]", item)

    def _add_entries(self, place: str, entries: Iterable[tuple[object, object]]) -> None:
        for key, item in entries:
            if type(key) is str:
                self.add(f"{place}[{key!r}]", key, item)
            else:  # which must not look like the index of a list
                text = self._in_one_line(key)
                self.add(f"{place}[key {text}]", text, item)

    def _add_attributes(self, place: str, attributes: Mapping[str, object]) -> None:
        for name, item in attributes.items():
            self.add(f"{place}.{name}", str(name), item)

    def _in_one_line(self, value: object) -> str:
        """Describe a key, or an item of a set."""
        if type(value) in (str, int):
            return repr(value)
        parts = sorted(describe({"": value}, self._short_path).items())
        return " ".join(f"{place}={it.shown()}".lstrip("=") for place, it in parts)

    def _add_object(self, place: str, key: str, value: Any) -> None:
        """Record what pickle would save of an object."""
        reduce = copyreg.dispatch_table.get(type(value))
        reduced = reduce(value) if reduce else value.__reduce_ex__(4)
        if isinstance(reduced, str):  # the name of a global
            self._note(place, Value(f"{getattr(value, '__module__', '')}.{reduced}", key))
            return
        parts: list[Any] = [*reduced, None, None, None]
        _, arguments, state, items, entries = parts[:5]
        for number, argument in enumerate(arguments):
            if argument is not type(value):
                self.add(f"{place}({number})", f"{key}({number})", argument)
        if type(state) is dict:
            self._add_attributes(place, state)
        elif state is not None:
            self.add(f"{place}.state", f"{key}.state", state)
        self._add_items(place, key, items or ())
        self._add_entries(place, entries or ())


def _plain_text(value: Any) -> str | None:
    """Return None for a value that has parts."""
    if value is None or type(value) in (bool, int, float, complex, bytes):
        return repr(value)
    if isinstance(value, enum.Enum):
        return f"<{type(value).__qualname__}.{value.name}: {value.value!r}>"
    if inspect.isclass(value) or inspect.isfunction(value):
        return f"{value.__module__}.{value.__qualname__}"
    if isinstance(value, pathlib.PurePath):  # its parts depend on the Python
        return f"Path({str(value)!r})"
    return None


def _id_of(job: object) -> str:
    return str(vars(job)["_sis_id_cache"])

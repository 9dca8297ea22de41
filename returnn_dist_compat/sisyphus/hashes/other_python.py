"""How the Sisyphus at hand would hash a value on another Python.

Sisyphus hashes an unknown object by its type's name and its state. Python 3.11 changed both for
enums, and gave all objects a default `__getstate__`. Sisyphus made up for the first on 2024-05-07,
and for the second on 2024-10-11.
"""

from __future__ import annotations

import copyreg
import dataclasses
import enum
import functools
import gc
import inspect
import pathlib
import posixpath
import sys
from typing import Any, Iterable

from ...hooking.patching import Function, Patches

_slot_names = copyreg._slotnames  # type: ignore[attr-defined]
_DEFAULT_GETSTATE = getattr(object, "__getstate__", None)
_PLAIN = (type(None), bool, int, float, complex, str, bytes, list, tuple, set, frozenset, dict)


class OtherPython:
    """A model of one other Python, for `RETURNN_DIST_COMPAT_HASH_PYTHON`."""

    def __init__(self, version: tuple[int, ...]) -> None:
        self._version = version
        self._hashing = sys.modules["sisyphus.hash"]
        probe: Any = enum.Enum("probe", "member")(1)  # type: ignore[operator]
        probe._sort_order_ = 0
        self._sees_enum_changes = "_sort_order_" in self._hashing.get_object_state(probe)
        partials = {self._hashing.short_hash(functools.partial(kind)) for kind in (int, str)}
        self._takes_any_getstate = len(partials) == 1

    def take_over(self, patches: Patches) -> None:
        """Let Sisyphus hash as on that Python from now on."""
        patches.wrap(self._hashing, "get_object_state", self._state)
        if self._sees_enum_changes:
            enum.EnumMeta.__qualname__ = "EnumType" if self._version >= (3, 11) else "EnumMeta"

    def may_hash_otherwise(self, arguments: object) -> bool:
        """Say whether anything inside a job's arguments may have another hash on that Python."""
        crosses_3_11 = (self._version >= (3, 11)) != (sys.version_info[:2] >= (3, 11))
        sisyphus = sys.modules["sisyphus"]
        seen = set()
        hashed_by_id = sisyphus.Job, sisyphus.job_path.AbstractPath
        waiting = [arguments]
        while waiting:
            value = waiting.pop()
            if id(value) in seen or isinstance(value, hashed_by_id):
                continue
            seen.add(id(value))
            if inspect.isclass(value) or inspect.isfunction(value) or inspect.ismodule(value):
                if crosses_3_11 and self._sees_enum_changes and type(value) is enum.EnumMeta:
                    return True
                continue
            if type(value) not in _PLAIN and self._may_differ(value):
                if crosses_3_11 or isinstance(value, pathlib.PurePath):
                    return True
            waiting += gc.get_referents(value)
        return False

    def _may_differ(self, value: Any) -> bool:
        """Say whether the other Python could give this value another state than ours does."""
        if getattr(type(value), "__getstate__", None) is not _DEFAULT_GETSTATE:
            return False
        if hasattr(value, "__sis_state__"):
            return False
        if isinstance(value, enum.Enum):
            return self._sees_enum_changes or isinstance(value, enum.Flag)
        if not self._takes_any_getstate:
            return False
        return not getattr(value, "__dict__", None) or bool(_slot_names(type(value)))

    def _state(self, original: Function, value: Any) -> object:
        """Return the state that Sisyphus's `get_object_state` would on the other Python."""
        if not self._may_differ(value):
            return original(value)
        get_arguments = getattr(value, "__getnewargs_ex__", None)
        if get_arguments is None:
            get_arguments = getattr(value, "__getnewargs__", None)
        if not self._takes_any_getstate:
            state = original(value)
            if get_arguments:
                _, state = state
        elif self._version >= (3, 11):
            state = self._default_state(value)
        else:
            state = self._state_before_3_11(value, has_arguments=get_arguments is not None)
        if isinstance(value, enum.Enum):
            state = self._state_of_member(value, dict(state))
        if get_arguments:
            return get_arguments(), state
        return state

    def _state_before_3_11(self, value: Any, has_arguments: bool) -> Any:
        """Return the state that Sisyphus takes where `object` has no `__getstate__`."""
        if hasattr(value, "__dict__"):
            return value.__dict__
        if hasattr(value, "__slots__"):
            return _attributes(value, _slots_before_3_11(type(value)))
        if has_arguments:
            return None
        version = ".".join(map(str, self._version))
        raise TypeError(f"On Python {version}, this Sisyphus cannot hash {value!r}.")

    def _default_state(self, value: Any) -> Any:
        """Return what `object.__getstate__` does from Python 3.11 on."""
        slots = _attributes(value, _slot_names(type(value)))
        if isinstance(value, pathlib.PurePath):
            slots = self._slots_of_path(value, slots)
        attributes = getattr(value, "__dict__", None) or None
        if slots:
            return attributes, slots
        return attributes

    def _slots_of_path(self, path: pathlib.PurePath, here: dict[str, Any]) -> dict[str, Any]:
        """Return the slots that a `pathlib` path has on the other Python."""
        path = pathlib.PurePosixPath(path)  # a copy, as asking a path fills its caches
        text = {}
        if "_str" in here:
            text["_str"] = str(path)
        if self._version == (3, 11):
            return {"_drv": "", "_root": path.root, "_parts": list(path.parts), **text}
        if "_raw_paths" not in here:
            here = {"_raw_paths": [str(path)]}
            if text:
                tail = list(path.parts[len(path.root) :])
                here.update(_drv="", _root=path.root, _tail_cached=tail, **text)
        here.pop("_raw_path", None)
        if self._version == (3, 13):
            here["_raw_path"] = posixpath.join("", *here["_raw_paths"])
        return here

    def _state_of_member(self, member: enum.Enum, state: dict[str, Any]) -> dict[str, Any]:
        """Return the attributes that an enum's member has on the other Python."""
        is_combination = "__objclass__" not in state  # of flags
        if self._version < (3, 11):
            state.pop("_sort_order_", None)
            state.pop("_inverted_", None)
            if is_combination:
                state["_name_"] = None
        elif sys.version_info[:2] >= (3, 11):
            if not self._sees_enum_changes:
                state.pop("_sort_order_", None)
        elif is_combination:
            state["_name_"] = _name_of_flags(member)
        elif self._sees_enum_changes:
            members = list(type(member))
            state["_sort_order_"] = len(_canonical(members[: members.index(member)]))
        return state


def _slots_before_3_11(kind: Any) -> Iterable[str]:
    """Python 3.10 repeats the inherited fields in the `__slots__` of a `dataclass(slots=True)`."""
    owner: Any = next(base for base in kind.__mro__ if "__slots__" in vars(base))
    options = vars(owner).get("__dataclass_params__")
    # Python 3.11 does not say whether the slots were asked for. More fields never merge two jobs.
    if options is not None and getattr(options, "slots", sys.version_info[:2] >= (3, 11)):
        return [field.name for field in dataclasses.fields(owner)]
    return list(owner.__slots__)


def _canonical(members: Iterable[enum.Enum]) -> list[enum.Enum]:
    """Leave out the flags that are no single bit, as Python does from 3.11 on."""
    return [it for it in members if not isinstance(it, enum.Flag) or bin(it.value).count("1") == 1]


def _name_of_flags(combination: enum.Enum) -> str | None:
    """Return the name that Python 3.11 gives to combined flags, such as "A|B"."""
    flags = _canonical(type(combination))
    names = [str(flag.name) for flag in flags if flag.value & combination.value]
    if not names:
        return None
    unnamed = combination.value & ~sum(flag.value for flag in flags)
    if unnamed:
        names.append(str(unnamed))
    return "|".join(names)


def _attributes(value: object, names: Iterable[str]) -> dict[str, Any]:
    return {name: getattr(value, name) for name in names if hasattr(value, name)}

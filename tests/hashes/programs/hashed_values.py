"""Seeded random nested values of many types. Each `print_…` prints one line of JSON."""

import argparse
import collections
import dataclasses
import datetime
import decimal
import enum
import fractions
import functools
import importlib.util
import json
import pathlib
import random
import sys
import types
import typing
import uuid


class Colour(enum.Enum):
    RED, GREEN, CRIMSON, BLUE = 1, "two", 1, (3, 4)


class Level(enum.IntEnum):
    LOW, HIGH = 1, 2


class Word(str, enum.Enum):
    ONE, TWO = "one", "two"


class Planet(enum.Enum):
    EARTH = 1, 2.5

    def __init__(self, number, size):
        self.size = size


class Mode(enum.Flag):
    NONE, READ, WRITE, BOTH, RUN = 0, 1, 2, 3, 4


class Bits(enum.IntFlag):
    HIGH, LOW, MIDDLE = 4, 1, 2


@dataclasses.dataclass
class Options:
    first: object
    second: object = None


@dataclasses.dataclass(frozen=True)
class NoOptions:
    pass


class Pair(typing.NamedTuple):
    left: object
    right: object


class LabelledPair(Pair):
    pass


class Slots:
    __slots__ = ("value", "unset")

    def __init__(self, value):
        self.value = value


class MoreSlots(Slots):
    __slots__ = ("more", "__private")

    def __init__(self, value):
        self.value, self.more, self.__private = value, 1, 2


class SlotsAndDict(Slots):
    def __init__(self, value):
        self.value, self.more = value, 1


class OwnState:
    def __init__(self, value):
        self.value = value

    def __getstate__(self):
        return [self.value]


class StateForSisyphus:
    def __sis_state__(self):
        return 1


class Empty:
    def method(self):
        pass


class Trouble(Exception):
    def __init__(self, value):
        self.value = value


class Text(str):
    pass


class Items(list):
    pass


def function():
    pass


def shown(path):
    str(path)  # which fills its caches
    return path


LEAVES = {
    "plain": lambda: (None, True, 1, 0.1, "text", b"bytes", 1j, frozenset([1, 2])),
    "enum": lambda: (Colour.RED, Colour.CRIMSON, Colour.BLUE, Planet.EARTH),
    "mixed enum": lambda: (Level.HIGH, Word.TWO),
    "enum class": lambda: (Colour, Level, Mode),
    "flag": lambda: (Mode.NONE, Mode.WRITE, Mode.BOTH, Mode.RUN, Bits.LOW),
    "flags": lambda: (
        Mode.READ | Mode.RUN,
        Mode(7),
        Bits.LOW | Bits.HIGH,
        Bits(0),
        Bits(8),
        Bits(9),
    ),
    "no attributes": lambda: (Empty(), NoOptions(), types.SimpleNamespace(), argparse.Namespace()),
    "path": lambda: (
        pathlib.Path("/corpora/a"),
        pathlib.PurePosixPath("b.wav"),
        shown(pathlib.Path("/corpora/c")),
    ),
    "code": lambda: (function, Empty, Empty().method),
    "exception": lambda: (ValueError("why"), KeyError()),
    "derived": lambda: (Text("text"), StateForSisyphus()),
    "fraction": lambda: (fractions.Fraction(1, 3), uuid.UUID(int=5)),
    # Some pairs of Sisyphus and Python refuse these.
    "builtin": lambda: (len,),
    "date": lambda: (datetime.date(2024, 1, 1), decimal.Decimal("0.1")),
    "range": lambda: (range(3), collections.deque([1])),
    "derived list": lambda: (Items([1]),),
}
if importlib.util.find_spec("numpy"):
    import numpy

    NUMPY = {
        "numpy float64": lambda: [numpy.float64(0.1), *numpy.linspace(0, 1, 3)],
        "numpy int": numpy.int64,
    }
else:
    NUMPY = {}

if sys.version_info[:2] >= (3, 10):

    @dataclasses.dataclass(slots=True)
    class Encoder:
        layers: int

    @dataclasses.dataclass(slots=True)
    class Conformer(Encoder):
        heads: int

    LEAVES["dataclass with slots"] = lambda: (Conformer(6, 8),)

CONTAINERS = [
    lambda *two: list(two),
    lambda *two: two,
    lambda first, second: {"a": first, Colour.GREEN: second},
    lambda first, second: collections.defaultdict(list, a=first, b=second),
    lambda first, second: collections.OrderedDict(a=first, b=second),
    lambda first, second: functools.partial(function, first, key=second),
    lambda first, second: types.SimpleNamespace(a=first, b=second),
    Options,
    Pair,
    LabelledPair,
    *(
        lambda *two, kind=kind: kind(two)
        for kind in (Slots, MoreSlots, SlotsAndDict, OwnState, Trouble)
    ),
]


def nested(dice, depth):
    if depth == 0 or dice.random() < 0.2:
        return dice.choice(LEAVES[dice.choice(list(LEAVES)[:12])]())
    return dice.choice(CONTAINERS)(nested(dice, depth - 1), nested(dice, depth - 1))


def all_values():
    values = {name: make() for name, make in NUMPY.items()}
    for name, make in LEAVES.items():
        values.update({f"{name} {number}": leaf for number, leaf in enumerate(make())})
    values.update({f"container {number}": make(1, 2) for number, make in enumerate(CONTAINERS)})
    values.update({f"seed {seed}": nested(random.Random(seed), 3) for seed in range(150)})
    return values


def all_hashes():
    from sisyphus.hash import short_hash

    hashes = {}
    for name, value in all_values().items():
        try:
            hashes[name] = short_hash(value)
        except (AssertionError, TypeError):
            hashes[name] = "refused"
    return hashes


def print_hashes():
    print(json.dumps(all_hashes()))


def print_hashes_and_late_stops():
    """Also name the values whose job would stop the manager, had it been made before the import."""
    hashes = all_hashes()
    python = sys.modules["sisyphus.hash"]._dist_compat_python
    cycle = []
    cycle.append(cycle)
    values = {**all_values(), "cycle": cycle}
    stopping = [name for name in values if python.may_hash_otherwise({"a": values[name]})]
    print(json.dumps([hashes, stopping]))

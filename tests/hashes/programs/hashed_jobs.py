"""A recipe whose jobs' hashes depend on the Python, or on the version of a library."""

import collections
import enum
import functools
import json
import os
import pathlib

import layers
import sisyphus
from sisyphus import Job, Task, tk

NORM = layers.NORM


class Merge(enum.Enum):
    NESTED, FLAT = 0, 1


class Defaults:
    pass


class Model:
    """Like a ReturnnConfig, it shows only its address in a job's `info` file."""

    def __init__(self, **options):
        self.options = options


class Step(Job):
    def __init__(self, value, note=None):
        self.value, self.out = value, self.output_path("done")

    @classmethod
    def hash(cls, arguments):
        if "HASH_CALLS" in os.environ:
            print("HASH", flush=True)
        del arguments["note"]  # as many recipes do
        return super().hash(arguments)

    def tasks(self):
        yield Task("run", mini_task=True)

    def run(self):
        open(self.out.get_path(), "w").close()


class Fails(Step):
    def run(self):
        raise RuntimeError("on purpose")


class CutOff(Step):
    def run(self):
        super().run()
        raise RuntimeError("after a part of its output")


class Split(Step):
    def __init__(self, options, note=None):
        self.mem = options.pop("mem", 4)
        super().__init__(options)


class Chooses(Step):
    def update(self):
        self.add_input(Step([Merge.FLAT, NORM]).out)

    def run(self):
        pathlib.Path(self.out.get_path()).write_text(Step([Merge.FLAT, NORM])._sis_id())


class Salted(Step):
    """The library moves its hash, while its arguments stay equal."""

    @classmethod
    def hash(cls, arguments):
        return super().hash({**arguments, "salt": NORM})


class Search(Fails):
    """Lets a job join the graph whenever the last has finished. It does not finish itself."""

    def __init__(self, value, note=None):
        super().__init__(value)
        self.last, self.count = Salted(0), 1
        self.add_input(self.last.out)

    def update(self):
        while self.count < self.value and os.path.exists(self.last.out.get_path()):
            self.last, self.count = Salted([self.last.out, self.count]), self.count + 1
            self.add_input(self.last.out)


class OfOneText(Step):
    """Like a fake job, it has one argument, which is a text."""

    def __init__(self, text):
        super().__init__(text)

    @classmethod
    def hash(cls, arguments):
        return super().hash({**arguments, "note": None})


class AddsLater(Fails):
    """Takes a job that exists already as an input, once its first input is there."""

    def __init__(self, value, note=None):
        super().__init__(value)
        self.later = Salted(7).out

    def update(self):
        if os.path.exists(self.value.get_path()):
            self.add_input(self.later)


def named(name, job):
    job.add_alias(name)
    tk.register_output(name, job.out)
    return job


def experiment(name, layers=6):
    """A training that moves with the library, and a search that follows from it."""
    model = Model(name=name, encoder={"layers": layers, "norm": [NORM]})
    training = named(f"{name} training", Step(model))
    return named(f"{name} search", Step([training.out, training.out.get_path()]))


def objects():
    values = {
        "member": Merge.FLAT,
        "class": Merge,
        "partial": functools.partial(int, 2),
        "empty": Defaults(),
        "path": pathlib.Path("/corpora/a"),
        "plain": [0.1, "text"],
    }
    for name, value in values.items():
        named(f"after {name}", Step([named(name, Step(value)).out]))


def float_sum():
    """From Python 3.12 `sum` rounds less. The first job has no alias."""
    first = Step(sum([0.1] * 10))
    for number in range(3):
        named(f"later {number}", Step([first.out, number]))


async def by_await():
    await tk.async_run(Step(1).out)
    named("awaited", Step(NORM))


class Numbered(Split):
    """Its hash is that of its name and the library, as the stand-in would merge some values."""

    def __init__(self, name, value, options):
        super().__init__(options)

    @classmethod
    def hash(cls, arguments):
        return super().hash({"name": arguments["name"], "salt": NORM, "note": None})


class Mended(Numbered):
    pass


class Opaque(Model):
    """Sisyphus does not look inside, where it would refuse a numpy array."""

    def __sis_state__(self):
        return None


class Slotted:
    __slots__ = ("size",)

    def __init__(self, size):
        self.size = size


class Layers(list):
    pass


class Rebuilt:
    """Pickle saves only the argument of its constructor."""

    def __init__(self, size):
        self.size = size

    def __reduce__(self):
        return Rebuilt, (self.size,)


class ByName:
    """Pickle saves only its name."""

    def __init__(self, name):
        self.name = name

    def __reduce__(self):
        return self.name


FIRST, SECOND = ByName("FIRST"), ByName("SECOND")


def with_attributes(value, **attributes):
    vars(value).update(attributes)
    return value


def edited_values(side):
    """One job for each pair, with the value from before the edit (0) or after it (1)."""
    import numpy

    one, two, looped = Model(a=1), Model(a=2), Model()
    looped.itself = looped
    pairs = [
        *(([one, two, one], [one, two, two]), (looped, Model()), (FIRST, SECOND)),
        *((Rebuilt(1), Rebuilt(2)), (Slotted(1), Slotted(2))),
        *((Layers([1]), Layers([2])), (Step(1), Step(2))),
        [{Defaults(): size, Defaults(): 0} for size in (1, 2)],
        [with_attributes(functools.partial(int), size=size) for size in (1, 2)],
        [with_attributes(tk.Path("/a"), _hash_overwrite=(None, it)) for it in ("v1", "v2")],
        *((os.path.join, os.path.split), (Model, Defaults), (Merge.FLAT, Merge.NESTED), (1, 1.0)),
        *((1, True), ("1", 1), (0.3, 0.1 + 0.2), (b"a", b"b"), ({1}, {2}), ({1}, frozenset([1]))),
        *(({(1, 2): 3}, {(1, 3): 3}), ([], {}), ([1], (1,)), ([1], {0: 1}), ([1], [1, 1])),
        (pathlib.Path("a"), pathlib.Path("b")),
        (functools.partial(int, 1), functools.partial(int, 2)),
        (functools.partial(int, base=2), functools.partial(int, base=3)),
        (Model(a=1), Model(a=2)),
        (Model(), Defaults()),
        (1j, 2j),
        (collections.OrderedDict(a=1), collections.OrderedDict(a=2)),
        (tk.Path("/a"), tk.Path("/b")),
        (tk.Path("/a", hash_overwrite="v1"), tk.Path("/a", hash_overwrite="v2")),
        (tk.Path("/a"), tk.Path("/a", hash_overwrite="v1")),
        (Step(3).out, tk.Path("another file", creator=Step(3))),
        [
            with_attributes(tk.Path("/a"), _hash_overwrite=it)
            for it in ((Step(1), "a"), (Step(2), "a"))
        ],
        (Opaque(a=numpy.zeros(2000)), Opaque(a=numpy.eye(1, 2000, 1000)[0] / 1e12)),
        (Opaque(a=numpy.ones(1, "float32")), Opaque(a=numpy.ones(1, "float64"))),
        (Opaque(a=numpy.int8(1)), Opaque(a=numpy.int8(2))),
        (Model(a=[[1]], b=Model(c="x")), Model(a=[[1]], b=Model(c="x "))),
    ]
    for number, pair in enumerate(pairs):
        named(str(number), Numbered(number, pair[side], {}))
    named("popped", Numbered("popped", None, {"mem": 8 + side}))
    Mended.__sis_version__ = [None, 2][side]
    named("mended", Mended("mended", None, {}))


def output_of_fake_job(folder):
    """As i6_experiments makes it: the class has the real one's name, and its hash as argument."""
    name, job_hash = folder.split(".")

    class Fake(Job):
        def __init__(self, sis_hash):
            pass

        @classmethod
        def hash(cls, arguments):
            return arguments["sis_hash"]

        def __reduce__(self):
            return str, ()

    Fake.__name__ = name
    job = Fake(job_hash)
    if isinstance(job, Fake):
        del sisyphus.job.created_jobs[job._sis_id()]
    return tk.Path("done", creator=job)


def set_up_all():
    """Leave the folders and aliases of finished jobs, without running any."""
    for job in tk.sis_graph.jobs():
        job._sis_setup_directory()
        open(job._sis_path("finished"), "w").close()
    sisyphus.manager.create_aliases(tk.sis_graph.jobs())


def print_unused():
    unused = sisyphus.cleaner.search_for_unused(sisyphus.cleaner.list_all_graph_directories())
    print("UNUSED", json.dumps(sorted(unused)))

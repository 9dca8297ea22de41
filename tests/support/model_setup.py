"""A setup whose graph is plain data, so that thousands of starts take seconds.

The folders, the links, our files and the `hashes` command are real. A MODEL takes the place of
Sisyphus: it hashes the jobs, and runs one by writing what it was asked to do into its output.
"""

import contextlib
import io
import itertools
import json
import os
from typing import NamedTuple, Optional

from returnn_dist_compat import cli
from returnn_dist_compat.sisyphus.hashes import pins
from returnn_dist_compat.sisyphus.hashes.comparison import UNREADABLE, Comparison
from returnn_dist_compat.sisyphus.hashes.differences import Value, between, words_in
from returnn_dist_compat.sisyphus.hashes.folders import Folders
from returnn_dist_compat.sisyphus.hashes.graph import Node, name_by_later_jobs
from returnn_dist_compat.sisyphus.hashes.ids import IdFinder, digest
from returnn_dist_compat.sisyphus.hashes.offers import find_offers
from returnn_dist_compat.sisyphus.hashes.review import Start, review
from returnn_dist_compat.sisyphus.hashes.store import Store

from . import Result

# By the library's version: the salt of a job that is `salted`, and the text of "NORM" in a value.
LIBRARY = {1: ("", "Norm(8)"), 2: ("2", "Norm(8)"), 3: ("2", "Norm(8, bias=True)")}
LIBRARY.update({4: LIBRARY[3], 5: ("5", "Norm(8, bias=True, eps=0)")})
_CLOCK = itertools.count(1_000_000)


class Job(NamedTuple):
    kind: str
    value: str = ""
    inputs: tuple = ()
    alias: str = ""
    output: str = ""
    report: str = ""
    salted: bool = False  # whether the library moves its hash while its value stays
    version: Optional[int] = None
    subfolder: str = ""  # as ALIAS_AND_OUTPUT_SUBDIR

    def meaning(self):
        """What its output has to say, whatever the library."""
        inputs = "".join(f"<{job.meaning()}>" for job in self.inputs)
        return f"{self.kind}({self.value},{self.version}){inputs}"


class _ModelComparison(Comparison):
    """Compares the one value of each job. A folder holds it in the file `value`."""

    def __init__(self, setup):
        self._setup = setup

    def _saved(self, folder):
        self._setup.opened.add(folder)
        with contextlib.suppress(OSError):
            return (self._setup.work / folder / "value").read_text()

    def fingerprint_of_job(self, node):
        return self._setup.text_of(node.job)

    def fingerprint_of_folder(self, folder):
        return self._saved(folder)

    def words_of_job(self, node):
        return frozenset(words_in(self._setup.text_of(node.job)))

    def words_of_folder(self, folder):
        return frozenset(words_in(self._saved(folder) or ""))

    def differences(self, node, folder):
        texts = self._saved(folder), self._setup.text_of(node.job)
        if texts[0] is None:
            return [UNREADABLE]
        return list(between(*({"value": Value(text, is_string=True)} for text in texts)))


class ModelSetup:
    """It lies in the working directory."""

    def __init__(self, folder):
        self.folder, self.work, self.library = folder, folder / "work", 1
        self.work.mkdir()
        self.store = Store(folder)
        self.begun = []  # the jobs that have begun from nothing
        self.opened = set()  # the folders whose saved job was read

    def text_of(self, job):
        return job.value.replace("NORM", LIBRARY[self.library][1])

    def graph(self, jobs, is_stock=False):
        """Returns the nodes by id, and the id of each job."""
        old_ids = {} if is_stock else pins.old_ids(pins.read(self.folder))
        graph, ids = {}, {}

        def add(job):
            if job not in ids:
                creators = [add(it) for it in job.inputs]
                salt = LIBRARY[self.library][0] * job.salted
                hashed = self.text_of(job), salt, creators, job.version
                new = f"own/{job.kind}.{digest(hashed)[:12]}"
                ids[job] = old_ids.get(new, new)
                links = [os.path.join(job.subfolder, it) for it in (job.alias, job.output)]
                graph[ids[job]] = Node(
                    *(ids[job], new, set(creators), set(), []),
                    {f"alias/{links[0]}": job.alias} if job.alias else {},
                    [f"output/{links[1]}"] if job.output else [],
                    [f"{job.kind} in the report {job.report}"] if job.report else [],
                    None if job.version is None else str(job.version),
                    job,
                )
            return ids[job]

        for job in jobs:
            add(job)
        name_by_later_jobs(graph)
        return graph, ids

    def id_of(self, job, is_stock=False):
        return self.graph([job], is_stock)[1][job]

    def stock(self, *jobs, **trouble):
        self._run(*self._load(jobs, is_stock=True), **trouble)

    def start(self, *jobs, config="main", runs=True, **trouble):
        """Returns the outcome of the review. After a pass, the jobs run."""
        graph, to_run = self._load(jobs)
        memory, software = self.store.memory(), {"library": str(self.library)}
        old_ids = pins.old_ids(pins.read(self.folder))
        start = Start([config], graph, software, old_ids, "work", False, next(_CLOCK))
        folders = Folders(str(self.work), IdFinder(graph, has_tags=False))
        comparison = _ModelComparison(self)
        outcome = review(
            self.store,
            memory,
            start,
            lambda: find_offers(graph, to_run, folders, memory, comparison),
        )
        if runs and not outcome.must_stop:
            self._run(graph, to_run, **trouble)
        return outcome

    def hashes(self, *words):
        output = io.StringIO()
        with contextlib.redirect_stdout(output), contextlib.redirect_stderr(output):
            status = cli.main(["hashes", *map(str, words)])
        return Result(status, output.getvalue())

    def listing(self):
        return json.loads(self.hashes("--json").output)

    def offers(self):
        """The old folder of each offer, by its name or else its id."""
        return {it["name"] or it["new"]: it["old"] for it in self.listing()["moved"]}

    def accept(self, is_harmless=lambda value: True):
        values = filter(is_harmless, self.listing()["values"])
        return [word for value in values for word in ("--accept", value["id"])]

    def keep_all(self, *jobs, **how):
        """Accept every difference until the manager passes. Returns the number of stops."""
        for stops in range(10):
            if not self.start(*jobs, **how).must_stop:
                return stops
            assert self.hashes("--keep", *self.accept()).code == 0
        raise AssertionError("it still stops")

    def _load(self, jobs, is_stock=False):
        graph, ids = self.graph(jobs, is_stock)
        needed, to_run = {ids[job] for job in jobs}, set()
        for node in reversed(list(graph.values())):
            if node.id in needed and not (self.work / node.id / "finished").exists():
                to_run.add(node.id)
                needed |= node.creators
        return graph, to_run

    def _run(self, graph, to_run, fails="", cut_off=""):
        """The kind that `fails` leaves nothing. The one that is `cut_off` leaves a checkpoint."""
        for node in graph.values():
            for link in node.aliases:
                _link(link, self.work / node.id)
            is_ready = all((self.work / job / "finished").exists() for job in node.creators)
            if node.id in to_run and is_ready:
                self._run_job(node, graph, node.job.kind == fails, node.job.kind == cut_off)
            if (self.work / node.id / "finished").exists():
                for link in node.outputs:
                    _link(link, self.work / node.id / "output/epoch.001.pt")

    def _run_job(self, node, graph, fails, is_cut_off):
        job, folder = node.job, self.work / node.id
        ids = {it.job: it.id for it in graph.values()}
        inputs = [self.work / ids[it] / "output/epoch.001.pt" for it in job.inputs]
        (folder / "output").mkdir(parents=True, exist_ok=True)
        info = [f"INPUT: {path}" for path in inputs] + [f"ALIAS: {job.alias}"] * bool(job.alias)
        _write(folder / "info", "\n".join(info))
        _write(folder / "value", self.text_of(job))
        _write(folder / "output/returnn.config", "")
        if fails:
            return
        if not (folder / "output/epoch.001.pt").exists():
            self.begun.append(job)
            made_from = "".join(f"<{path.read_text()}>" for path in inputs)
            text = f"{job.kind}({job.value},{job.version})#{next(_CLOCK)}{made_from}"
            _write(folder / "output/epoch.001.pt", text)
        if not is_cut_off:
            _write(folder / "finished", "")


def _write(path, text):
    path.write_text(text)
    os.utime(path, (next(_CLOCK),) * 2)


def _link(name, target):
    if os.path.islink(name) and os.readlink(name) != str(target):
        os.unlink(name)
    if not os.path.islink(name):
        os.makedirs(os.path.dirname(name), exist_ok=True)
        os.symlink(target, name)
        os.utime(name, (next(_CLOCK),) * 2, follow_symlinks=False)

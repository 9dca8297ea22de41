"""Seeded random histories of one setup. HISTORIES=3000 runs more of them than CI does."""

import os
import random
import re
import shutil

import pytest
from support.model_setup import LIBRARY, Job

CONFIGS = {"first": "abc", "second": "cd"}


class History:
    """Four experiments share a vocabulary. Each has a training and a search.

    An edit sets a value that it never had, so a job has run before only if it is unchanged.
    """

    def __init__(self, model, seed):
        self.model, self.random = model, random.Random(seed)
        self.is_hasty = seed % 5 == 0  # such a user accepts nothing, and renews what is left
        self.values = {"size": 1, "scorer": 0}
        self.values.update({(name, key): 1 for name in "abcd" for key in ("rate", "beam")})
        self.active = set("abcd")
        self.has_begun = set()  # the meanings of the jobs that have left a result
        self.has_passed = set()  # the experiments that have, since the software last changed
        self.steps = []

    def jobs(self, name):
        """The training of b has no alias, and c's has no name at all."""
        values = self.values
        vocabulary = Job("Vocabulary", f"size={values['size']}", salted=True)
        text = f"{name}, {'NORM, ' * (name != 'a')}rate={values[name, 'rate']}"
        names = {"a": (name, ""), "b": ("", f"{name}/model"), "c": ("", ""), "d": (name, "")}
        training = Job("Train", text, (vocabulary,), *names[name], salted=name == "a")
        text = f"{name}, beam={values[name, 'beam']}"
        search = Job("Search", text, (training, vocabulary), output=f"{name}/score")
        return training, search._replace(version=values["scorer"] or None)

    def edit(self):
        key = self.random.choice(list(self.values))
        self.values[key] += 1
        self.steps.append(f"edit {key}")

    def comment_in_or_out(self):
        name = self.random.choice("abcd")
        self.active ^= {name}
        self.steps.append(f"toggle {name}")

    def update(self):
        """Also a rollback. Sometimes a stock manager runs before ours does."""
        self.model.library = self.random.choice([it for it in LIBRARY if it != self.model.library])
        self.has_passed = set()
        self.steps.append(f"install {self.model.library}")
        if self.random.random() < 0.4:
            self.start(is_stock=True, fails="Train")

    def lose_the_pins(self):
        if (self.model.folder / "pinned_hashes.txt").exists():
            (self.model.folder / "pinned_hashes.txt").unlink()
            self.has_passed = set()
            self.steps.append("lose the pins")

    def remove_the_aliases(self):
        shutil.rmtree(self.model.folder / "alias", ignore_errors=True)
        self.steps.append("remove alias/")

    def start(self, config=None, is_stock=False, **trouble):
        config = config or self.random.choice(list(CONFIGS))
        names = sorted(self.active.intersection(CONFIGS[config]))
        jobs = [job for name in names for job in self.jobs(name)]
        if not jobs:
            return
        self.steps.append(f"{'stock' if is_stock else 'start'} {config} {trouble}")
        self.model.begun.clear()
        if is_stock:
            self.model.stock(*jobs, **trouble)
            self.has_passed = set()
        else:
            self.answer_until_it_passes(names, jobs, config, trouble)
            self.check_that_nothing_began_again()
        for job in self.model.begun:
            # No name leads to a training without an alias, if a stock manager was cut off in it.
            if not (is_stock and trouble and job.kind == "Train" and not job.alias):
                self.has_begun.add(job.meaning())
        if not trouble:
            self.check_the_outputs(names)

    def answer_until_it_passes(self, names, jobs, config, trouble):
        for _ in range(10):
            outcome = self.model.start(*jobs, config=config, **trouble)
            if not outcome.must_stop:
                self.has_passed.update(names)
                return
            self.steps.append(outcome.text.partition("Choose")[0])
            assert not self.has_passed.issuperset(names), "a stop with no change of software"
            accepted = [] if self.is_hasty else self.model.accept(is_harmless)
            if "Pinned" not in self.model.hashes("--keep", *accepted).output:
                assert "Declined" in self.model.hashes("--renew").output
        raise AssertionError("it still stops")

    def check_that_nothing_began_again(self):
        """Unless trainings were made from two makings of one vocabulary, so that one must lose."""
        vocabulary = rf"Vocabulary\(size={self.values['size']},None\)#\d+"
        trainings = self.model.work.glob("own/Train.*/output/epoch.001.pt")
        makings = {it for path in trainings for it in re.findall(vocabulary, path.read_text())}
        again = [job for job in self.model.begun if job.meaning() in self.has_begun]
        if len(makings) == 1 and not self.is_hasty:
            assert not [job for job in again if job.kind != "Vocabulary"]

    def check_the_outputs(self, names):
        for name in names:
            score = (self.model.folder / f"output/{name}/score").read_text()
            assert re.sub(r"#\d+", "", score) == self.jobs(name)[1].meaning()
            assert len(set(re.findall(r"Vocabulary\S*?#\d+", score))) == 1, "two vocabularies"
            if name == "b":
                assert (self.model.folder / "output/b/model").read_text() in score

    def live(self):
        is_stock = self.random.random() < 0.5  # the package may come only with the update
        for config in CONFIGS:
            self.start(config, is_stock, **self.trouble())
        events = [self.edit] * 4 + [self.comment_in_or_out, self.update] * 2
        events += [self.lose_the_pins, self.remove_the_aliases]
        self.update()
        for _ in range(6):
            for event in self.random.choices(events, k=self.random.randint(0, 3)):
                event()
            self.start(**self.trouble())

    def trouble(self):
        return {"cut_off": "Train"} if self.random.random() < 0.15 else {}


def is_harmless(value):
    return all(
        re.fullmatch(r"[', ]*(bias=True)?[, ]*(eps=0)?'", value[it]) for it in ("old", "new")
    )


@pytest.mark.parametrize("seed", range(int(os.environ.get("HISTORIES", 40))))
def test_no_output_is_wrong_no_job_begins_again_and_only_new_software_stops(model, seed):
    history = History(model, seed)
    try:
        history.live()
    finally:
        print(*history.steps, sep="\n")

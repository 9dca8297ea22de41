"""The difference of two texts is complete, small and quick. The pins' lines are read back."""

import ast
import os
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from returnn_dist_compat.sisyphus.hashes import pins
from returnn_dist_compat.sisyphus.hashes.differences import Value, between
from returnn_dist_compat.sisyphus.hashes.folders import Folders, progress_of
from returnn_dist_compat.sisyphus.hashes.ids import IdFinder, is_fake

HASH, OTHER = "AAAAAAAAAAAA", "BBBBBBBBBBBB"
TEXTS = st.text("ab=1., ()\n", max_size=14)


def in_text(old, new):
    return list(between(*({"v": Value(text, is_string=True)} for text in (old, new))))


def can_rewrite(old, new, changes):
    """Whether these changes, in this order, turn one text into the other."""
    if not changes:
        return old == new
    removed, added = map(ast.literal_eval, changes[0][1:])
    return any(
        old[:at] == new[:at]
        and old.startswith(removed, at)
        and new.startswith(added, at)
        and can_rewrite(old[at + len(removed) :], new[at + len(added) :], changes[1:])
        for at in range(len(old) + 1)
    )


@settings(derandomize=True, deadline=None, max_examples=200)
@given(TEXTS, TEXTS, TEXTS, TEXTS)
def test_the_changes_of_a_text_lead_from_the_old_one_to_the_new_one(start, old, new, end):
    texts = start + old + end + new, start + new + end + old
    assert can_rewrite(*texts, in_text(*texts))


def test_an_edit_does_not_hide_among_thousands_of_harmless_changes():
    old = "Norm(8), Linear(4, 4), " * 20_000 + "\ndropout = 0.1\nNorm(8)"
    new = old.replace("(8)", "(8, bias=True)").replace("0.1", "0.3")
    found = in_text(old, new)
    assert len(found) == 20_002
    assert {it.change for it in found} == {"'' -> ', bias=True'", "'0.1' -> '0.3'"}
    assert found[-2].place == "v, after 'dropout ='"


def test_two_new_places_with_the_same_value_are_two_changes():
    new = {"a.bias": Value("True", "bias"), "a.causal": Value("True", "causal")}
    first, second = between({}, new)
    assert (first.change, second.change) == ("(nothing) -> bias=True", "(nothing) -> causal=True")
    assert first.id != second.id


def test_a_number_differs_from_its_text():
    (found,) = between({"v": Value("1")}, {"v": Value("1", is_string=True)})
    assert found.change == "1 -> '1'"
    (found,) = between({"v": Value("1", is_string=True)}, {"v": Value("1")})
    assert found.change == "'1' -> 1"


def test_a_value_that_has_gone_is_a_change():
    (found,) = between({"a.bias": Value("True", "bias")}, {})
    assert found.change == "bias=True -> (nothing)"


@pytest.mark.parametrize("kind", ["own/Job", "work/Job", "a/b_c/Jöb"])
@pytest.mark.parametrize("hashes", [(HASH, OTHER), ("a", "bc"), ("a/b.c", "d/e.f")])
def test_a_valid_pin_is_read_back(tmp_path, kind, hashes):
    pin = pins.Pin(*(f"{kind}.{it}" for it in hashes), "a # name")
    assert pins.is_valid(pin.new, pin.old)
    pins.change(tmp_path, remove=(), add=[pin])
    assert pins.read(tmp_path) == {pin.new: pin}


@pytest.mark.parametrize(
    "new, old",
    [
        (HASH, f"Job.{OTHER}_old"),
        (HASH, f"Other.{OTHER}"),
        ("a", "Job.a.old"),
        ("a", "Job.b#c"),
        (f"MFCC.{HASH}", f"Job.MFCC.{OTHER}_old"),
    ],
)
def test_a_pin_that_would_be_refused_is_not_valid(new, old):
    assert not pins.is_valid(f"Job.{new}", old)


@pytest.mark.parametrize(
    "path, job",
    [
        (f"/a b/work/own/Job.{HASH}/output/epoch.001.pt", f"own/Job.{HASH}"),
        (f"/setup.2024/own/Job.{OTHER}/work/own/Job.{HASH}", f"own/Job.{HASH}"),
        (f"/work/deep/own/Job.{HASH}/output", f"deep/own/Job.{HASH}"),
        (f"/work/gone/Gone.{HASH}/output/x", f"Gone.{HASH}"),
        ("/work/own/Slash.a/b/output/x", "own/Slash.a/b"),
        ("/corpora/train.txt", ""),
    ],
)
def test_the_job_in_a_path(path, job):
    finder = IdFinder(["own/Job.x", "deep/own/Job.x", "own/Slash.x/y"], has_tags=False)
    assert finder.job_in(path) == job


def test_a_line_whose_hash_is_cut_off_is_refused(tmp_path):
    (tmp_path / "pinned_hashes.txt").write_text(f"Job.{HASH} -> Job.{OTHER[:-2]}")
    with pytest.raises(pins.Damaged, match="line 1: one hash is longer"):
        pins.read(tmp_path)


def test_a_file_of_pins_that_is_too_large_or_cannot_be_read_is_refused(tmp_path):
    file = tmp_path / "pinned_hashes.txt"
    file.symlink_to("gone")
    with pytest.raises(pins.Damaged, match="cannot be read"):
        pins.read(tmp_path)
    file.write_text("#" * 16_000_001)
    with pytest.raises(pins.Damaged, match="larger than"):
        pins.read(tmp_path)


def test_a_job_is_fake_only_if_its_one_argument_is_its_hash():
    assert is_fake(HASH, [HASH])
    assert not any(is_fake(HASH, it) for it in ([], [OTHER], [HASH, 1], [[HASH]]))


def test_with_tags_in_the_path_only_the_jobs_own_tags_may_follow_its_id(tmp_path):
    for name in (f"MFCC.{HASH}.a.b", f"MFCC.{OTHER}.a.b.broken"):
        (tmp_path / f"Job.{name}").mkdir()
        (tmp_path / f"Job.{name}/info").write_text("TAG: b\nTAG: a\n")
    folders = Folders(str(tmp_path), IdFinder(["Job.x.y"], has_tags=True))
    assert list(folders.of_kind("Job")) == [f"Job.MFCC.{HASH}"]


@pytest.mark.parametrize("job", [f"Job.{HASH}", "Job.a/b"])
def test_a_folder_is_found_with_tags_that_are_not_in_its_path_and_with_a_slash(tmp_path, job):
    (tmp_path / job).mkdir(parents=True)
    (tmp_path / job / "info").write_text("TAG: a\n")
    (tmp_path / f"Job.{OTHER}").touch()
    assert list(Folders(str(tmp_path), IdFinder([job], has_tags=False)).of_kind("Job")) == [job]


def test_the_folders_that_were_made_from_one_are_found_behind_a_link(tmp_path):
    user = tmp_path / f"another disk/User.{OTHER}"
    for folder in (user, Path(f"{user}.broken"), tmp_path / f"work/Job.{HASH}"):
        folder.mkdir(parents=True)
        (folder / "info").write_text(f"INPUT: {tmp_path}/work/Job.{HASH}/output/a\n")
    (tmp_path / "work/own").symlink_to(user.parent)
    folders = Folders(str(tmp_path / "work"), IdFinder([f"Job.{HASH}"], has_tags=False))
    assert f"own/User.{OTHER}" in folders.made_from([f"Job.{HASH}"])
    assert folders.path(f"own/User.{OTHER}") == tmp_path / "work/own" / user.name


def test_the_time_of_a_folder_is_that_of_its_newest_result(tmp_path):
    (tmp_path / "output").mkdir()
    for time, name in enumerate(["output/a", "output/b", "info"], 1):
        (tmp_path / name).touch()
        os.utime(tmp_path / name, (time, time))
    assert progress_of(tmp_path).time == 2


@pytest.mark.parametrize(
    "files, text, has_result",
    [
        ("finished", "finished", True),
        ("finished.tar.gz", "finished", True),
        ("output/epoch.999.pt output/epoch.1000.pt", "last checkpoint epoch.1000.pt", True),
        ("output/part.1", "unfinished, with a part of its output", True),
        ("finished.run.2", "unfinished, with a part of its output", True),
        (
            "output/returnn.config finished.create_files.1 error.run.1",
            "failed, with no output",
            False,
        ),
        ("info", "no output yet", False),
    ],
)
def test_the_progress_of_a_folder(tmp_path, files, text, has_result):
    (tmp_path / "output").mkdir()
    for name in files.split():
        (tmp_path / name).touch()
    assert progress_of(tmp_path)[:2] == (text, has_result)

"""RETURNN_DIST_COMPAT_HASH_PYTHON against the hash that Sisyphus gives on that real Python."""

import itertools
import json
from pathlib import Path

import pytest
from support import ROOT, STOCK, checkout_of, failed, passed, run
from support.managers import DATES, EVENT_LOOP, python_of, pythons, sisyphus_of

PROGRAMS = Path(__file__).with_name("programs")
SETTING = "RETURNN_DIST_COMPAT_HASH_PYTHON"
VALUES = "import hashed_values; hashed_values.main()"


def execute(folder, sisyphus, interpreter, code, value=None, env=None):
    """Stock, unless the setting has a `value`."""
    ours = f"import returnn_dist_compat\n{SETTING} = {value}\n" if value else ""
    (folder / "settings.py").write_text(EVENT_LOOP + ours)
    path = f"{PROGRAMS}:{sisyphus}:{ROOT if value else ''}"
    return run(
        [interpreter, "-c", code],
        {"PYTHONPATH": path, "PYTHONHASHSEED": 0, **(env or {})},
        cwd=folder,
    )


def hashes(*arguments, **options):
    return json.loads(passed(execute(*arguments, **options)).output.splitlines()[-1])


@pytest.mark.parametrize("date", ["stand-in", *DATES])
def test_any_value_hashes_as_on_the_real_python_for_each_pair_up_and_down(tmp_path, date):
    sisyphus = sisyphus_of(date, tmp_path / "sisyphus")
    python_of("3.10"), python_of("3.12")
    truth = {
        version: hashes(tmp_path, sisyphus, path, VALUES) for version, path in pythons().items()
    }
    moved = {name for name in truth["3.10"] if truth["3.10"][name] != truth["3.12"].get(name)}
    assert "flags" in moved
    assert (len(moved) > 100) == (date != "today")

    pairs = list(itertools.permutations(truth, 2))
    if date == "stand-in":  # the real ones take every pair
        pairs = [pair for pair in pairs if "3.10" in pair or set(pair) == {"3.11", "3.12"}]
    for here, there in pairs:
        ours = hashes(tmp_path, sisyphus, pythons()[here], VALUES, repr(there))
        one_sided = ours.keys() ^ truth[there].keys()
        assert one_sided <= {"numpy float64", "numpy int"}  # not every Python here has numpy
        wrong = [name for name in ours.keys() - one_sided if ours[name] != truth[there][name]]
        assert wrong == [], f"on {here}, as on {there}"


@pytest.fixture(params=["stand-in", "March 2024"])
def on_3_12(request, tmp_path):
    sisyphus = sisyphus_of(request.param, tmp_path / "sisyphus of that date")
    return lambda *arguments, **options: execute(
        tmp_path, sisyphus, python_of("3.12"), VALUES, *arguments, **options
    )


@pytest.mark.parametrize("value", ['"3.10.13"', "(3, 10)", "[3, 10, 13]", '" Python 3.10 "'])
def test_the_version_as_people_write_it(on_3_12, value):
    assert passed(on_3_12(value)).output == on_3_12('"3.10"').output != on_3_12().output


@pytest.mark.parametrize("env", [STOCK, {"RETURNN_DIST_COMPAT_SKIP": "hash_check,sisyphus_jobs"}])
def test_switching_the_fixes_off_moves_no_hash(on_3_12, env):
    assert passed(on_3_12('"3.10"', env=env)).output == on_3_12('"3.10"').output != on_3_12().output


@pytest.mark.parametrize(
    "value", ["3.10", "3.12", '"3.1"', '"3.7"', '"3.99"', '"3"', '""', "True", "(3,)", "310"]
)
def test_a_value_that_we_cannot_serve_stops_and_says_to_quote_it(on_3_12, value):
    result = failed(
        on_3_12(value),
        "The hashes cannot be kept",
        f"{SETTING} is {eval(value)!r}. Quote a version",
    )
    assert "Traceback" not in result.output
    assert "{" not in result.output


BASELINES = """
import json
from sisyphus import Job, gs, tk
gs.MAIL_ADDRESS, Job.set_env = None, lambda *_: None  # which is from February 2024, and not hashed
from i6_experiments.common.baselines.{}.gmm import baseline_config
next(value for name, value in vars(baseline_config).items() if name.endswith("common_baseline"))()
print(json.dumps(sorted(job._sis_id() for job in tk.sis_graph.jobs())))
"""


@pytest.mark.sisyphus
@pytest.mark.parametrize(
    "corpus, date",
    [("librispeech.ls960", "March 2024"), ("librispeech.ls100", "today"), ("tedlium2", "2023")],
)
def test_the_baselines_of_i6_experiments_keep_every_hash(tmp_path, date, corpus):
    """MANAGER_PYTHONS has to name Pythons with i6_core's requirements."""
    recipes = checkout_of("I6_EXPERIMENTS_ROOT") or pytest.skip("needs I6_EXPERIMENTS_ROOT")
    sisyphus, code = sisyphus_of(date, tmp_path / "sisyphus"), BASELINES.format(corpus)
    (tmp_path / "recipe").mkdir()
    (tmp_path / "recipe/i6_experiments").symlink_to(recipes)
    (tmp_path / "recipe/i6_core").symlink_to(checkout_of("I6_CORE_ROOT"))
    truth = {
        version: hashes(tmp_path, sisyphus, python_of(version), code)
        for version in ("3.10", "3.12")
    }
    moved = set(truth["3.10"]) - set(truth["3.12"])
    print(f"{len(moved)} of {len(truth['3.10'])} hashes move on stock")
    assert len(truth["3.10"]) > 100
    assert moved or "960" not in corpus or date not in ("2023", "March 2024")
    for here, there in [("3.12", "3.10"), ("3.14", "3.10"), ("3.10", "3.12")]:
        assert hashes(tmp_path, sisyphus, python_of(here), code, repr(there)) == truth[there]

"""RETURNN_DIST_COMPAT_HASH_PYTHON against the hash that Sisyphus gives on that real Python."""

import itertools
import json
from pathlib import Path

import pytest
from support import ROOT, STOCK, checkout_of, failed, passed, run
from support.managers import DATES, EVENT_LOOP, python_of, pythons, sisyphus_of

PROGRAMS = Path(__file__).with_name("programs")
SETTING = "RETURNN_DIST_COMPAT_HASH_PYTHON"
VALUES = "import hashed_values; hashed_values.print_hashes()"
WITH_THE_SETTING = "import hashed_values; hashed_values.print_hashes_and_late_stops()"
NEVER_MOVE = {"plain 4", "code 0", "code 1", "container 7", "container 13", "derived 1", "cycle"}
NOT_ON_EVERY_PYTHON = {"numpy float64", "numpy int", "dataclass with slots 0"}
STAND_INS = [("stand-in", date) for date in DATES if date != "2023"]
# For the stand-in, to save time. The real ones take every pair.
FEW_PAIRS = [
    *[("3.10", "3.12"), ("3.12", "3.10"), ("3.11", "3.12"), ("3.12", "3.11"), ("3.12", "3.13")],
    *[("3.10", "3.11"), ("3.11", "3.10"), ("3.10", "3.13"), ("3.13", "3.10"), ("3.10", "3.8")],
]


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


def differing(first, second):
    one_sided = first.keys() ^ second.keys()
    assert one_sided <= NOT_ON_EVERY_PYTHON
    return {name for name in first.keys() - one_sided if first[name] != second[name]}


@pytest.mark.parametrize("kind, date", [*itertools.product(["real"], DATES), *STAND_INS])
def test_any_value_hashes_as_on_the_other_python_and_a_late_import_stops_for_it(
    tmp_path, kind, date
):
    sisyphus = sisyphus_of(date if kind == "real" else kind, tmp_path / "sisyphus")
    python_of("3.10"), python_of("3.12")
    pairs = list(itertools.permutations(pythons(), 2))
    if kind == "stand-in":
        wanted = FEW_PAIRS if date == "March 2024" else FEW_PAIRS[:2]
        pairs = [pair for pair in pairs if pair in wanted]

    def on(python, code, value=None):
        return hashes(tmp_path, sisyphus, pythons()[python], code, value, {"STAND_IN_DATE": date})

    truth = {python: on(python, VALUES) for python in set(itertools.chain(*pairs))}
    moved = differing(truth["3.10"], truth["3.12"])
    assert "flags 0" in moved
    assert (len(moved) > 100) == (date != "today")
    for here, there in pairs:
        ours, stopping = on(here, WITH_THE_SETTING, repr(there))
        assert differing(ours, truth[there]) == set(), f"on {here}, as on {there}"
        assert differing(truth[here], truth[there]) <= set(stopping), f"on {here}, as on {there}"
        assert NEVER_MOVE.isdisjoint(stopping), f"on {here}, as on {there}"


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

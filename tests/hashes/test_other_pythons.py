"""A manager whose Python changes: with pins, and with RETURNN_DIST_COMPAT_HASH_PYTHON."""

import pytest
from support import STOCK, failed, passed
from support.graphs import Setup
from support.managers import IN_SETTINGS, sisyphus_of

SETTING = 'RETURNN_DIST_COMPAT_HASH_PYTHON = "{}"\n'


@pytest.fixture(params=["stand-in", "March 2024"])
def setup(request, tmp_path):
    return Setup(tmp_path, request.param, None)


@pytest.mark.parametrize("there, here", [("3.10", "3.12"), ("3.12", "3.10")])
def test_pins_keep_the_jobs_of_another_python(setup, there, here):
    setup.configure("objects(); float_sum()")
    passed(setup.stock(python=there))
    before = setup.state()
    values = ["0.9999999999999999", "1.0"][:: 1 if there < here else -1]
    for _ in range(2):
        failed(setup.manager(python=here), " -> ".join(values), "the arguments are equal")
    passed(setup.keep_all())
    assert "16 jobs, none has moved" in passed(setup.manager(python=here)).output
    assert setup.state() == before


def test_the_setting_keeps_the_objects_and_a_pin_keeps_the_sum(setup):
    setup.configure("objects(); float_sum()")
    passed(setup.manager(python="3.10"))
    before, settings = setup.state(), IN_SETTINGS + SETTING.format("3.10")
    failed(setup.manager(python="3.12", settings=settings), "Python 3.10", "3 later jobs")
    passed(setup.keep_all())
    for env in ({}, STOCK):
        passed(setup.manager(python="3.12", settings=settings, env=env))
    assert setup.state() == before
    assert len(setup.pins()) == 1


def test_a_worker_hashes_as_that_python_too_with_the_import_in_a_config(setup):
    setup.configure("""
        import returnn_dist_compat
        named('first', Step([Merge.FLAT, NORM]))
        named('chooses', Chooses(1))
    """)
    passed(setup.manager(python="3.12", settings=SETTING.format("3.10")))
    in_the_worker = (setup.folder_of("chooses") / "output/done").read_text()
    assert setup.folder / "work" / in_the_worker == setup.folder_of("first")


def test_an_import_after_a_job_whose_hash_would_differ_stops_the_manager(setup):
    options = {"python": "3.12", "settings": SETTING.format("3.10")}
    setup.configure("objects(); import returnn_dist_compat")
    failed(setup.manager(**options), "Move the import up")
    assert setup.state() == ({}, [])
    setup.configure("float_sum(); import returnn_dist_compat")
    passed(setup.manager(**options))


def test_a_float_in_the_setting_stops_the_manager_wherever_the_import_is(setup):
    bad = "RETURNN_DIST_COMPAT_HASH_PYTHON = 3.10\n"
    setup.configure("import returnn_dist_compat; objects()")
    for settings in (IN_SETTINGS + bad, bad):
        failed(setup.manager(python="3.12", settings=settings), "reads 3.10 as the number 3.1")


def test_two_dataclasses_with_slots_stay_two_jobs(setup):
    setup.configure("""
        import dataclasses

        @dataclasses.dataclass(slots=True)
        class Options:
            layers: int

        print("JOBS", len({Step(Options(layers))._sis_id() for layers in (6, 12)}))
    """)
    result = setup.manager(
        python="3.12", settings=IN_SETTINGS + SETTING.format("3.10"), starts=False
    )
    assert "JOBS 2" in result.output


@pytest.mark.parametrize("setup", ["March 2024"], indirect=True)
def test_two_jobs_that_an_old_sisyphus_has_merged_do_not_share_its_folder(setup, tmp_path):
    setup.configure("for n in 3, 4: named(str(n), Step([functools.partial(int, n)]))")
    passed(setup.stock(python="3.10"))
    (old,) = setup.jobs()
    setup.sisyphus = sisyphus_of("today", tmp_path / "today")
    failed(setup.manager(python="3.10"), "on offer for 1 job")
    passed(setup.hashes("--keep"))
    passed(setup.manager(python="3.10"))
    assert setup.folder_of("3") == old != setup.folder_of("4")

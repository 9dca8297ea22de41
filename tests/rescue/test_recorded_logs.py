"""Each known error has a log in `logs/`, named after it. Its first line says where it is from."""

import io
import re
from pathlib import Path

import pytest

from returnn_dist_compat.rescue import advice, logs
from returnn_dist_compat.rescue.known_errors import KNOWN_ERRORS

FOLDER = Path(__file__).with_name("logs")


def file_of(error):
    return FOLDER / f"{'-'.join(re.findall('[a-z0-9]+', error.name.lower())[:12])}.log"


@pytest.mark.parametrize("error", KNOWN_ERRORS, ids=lambda error: file_of(error).stem)
def test_the_log_gives_its_error_and_a_cure_only_where_there_is_a_fix(error):
    origin, _, log = file_of(error).read_bytes().partition(b"\n")
    reading = logs.read_log(io.BytesIO(log))
    assert origin.startswith((b"# Cut from a real run.", b"# Composed. Its words are checked"))
    assert reading.cause.error is error
    if error.fix:
        assert f"fix `{error.fix}`" in advice.advice(reading)
    else:
        assert "cures it" not in advice.advice(reading)


def test_no_log_is_left_over():
    assert sorted(FOLDER.iterdir()) == sorted(map(file_of, KNOWN_ERRORS))

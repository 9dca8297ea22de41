"""`explain`: the first real cause in a log, and its cure."""

import sys

from ..rescue.logs import read_log
from .wording import cure, hanging


def run(path: str) -> int:
    try:
        with open(0 if path == "-" else path, "rb") as file:
            reading = read_log(file)
    except OSError as error:
        print(f"Cannot read {path}: {error.strerror}. Name a job's log, such as log.run.1.", file=sys.stderr)
        return 2
    if reading.cause is None:
        print("No error was found in the log's last attempt. A job that is killed leaves none.")
        return 1
    known, line, number = reading.cause
    print(f"line {number}: {line}")
    if known is None:
        print("cause: This is the first exception, and it is not among the errors that this package knows.")
        return 1
    print(hanging("cause: ", known.cause))
    print(hanging("cure:  ", cure(known)))
    if known.fix and reading.ran_with_us:
        print(hanging("note:  ", "This attempt ran with the package. See `returnn-dist-compat fixes` for what is on."))
    return 0

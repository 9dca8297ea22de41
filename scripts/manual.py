"""The tables of the manual that come from the code. `make docs` writes them, and a test keeps them in step."""

import re

from support import ROOT

from returnn_dist_compat.hooking.registry import FIXES
from returnn_dist_compat.rescue.errors import KNOWN_ERRORS

GENERATED = re.compile(r"(?s)(?<=<!-- generated -->\n).*(?=<!-- end -->)")


def markdown(head, rows):
    return "".join(f"| {' | '.join(row)} |\n" for row in [head, ["---"] * len(head), *rows])


def code(texts):
    return "<br>".join(f"`` {text} ``" if "`" in text else f"`{text.strip()}`" for text in texts)


def fixes_table():
    rows = [[f"`{name}`", fix.summary, fix.needed_by, code(fix.hooks)] for name, fix in FIXES.items()]
    return markdown(["Name", "What it does", "Needed by", "Waits for"], rows)


def errors_tables():
    cured, others = [], []
    for cause, error in KNOWN_ERRORS.items():
        symptoms = code(error.symptoms[:2])
        if error.fix:
            cured.append([symptoms, cause, f"`{error.fix}`"])
        else:
            others.append([symptoms, cause, error.advice, "kept" if error.keeps_hash else "**changes**"])
    return (
        f"## Errors that a fix cures\n\n{markdown(['In the log', 'Cause', 'Fix'], cured)}\n"
        f"## Other known errors\n\n{markdown(['In the log', 'Cause', 'What to do', 'Hash'], others)}"
    )


PAGES = {ROOT / "docs/fixes.md": fixes_table, ROOT / "docs/errors.md": errors_tables}


def write(page, tables):
    page.write_text(GENERATED.sub(lambda _: tables, page.read_text("utf-8")), "utf-8")


if __name__ == "__main__":
    for page, tables in PAGES.items():
        write(page, tables())

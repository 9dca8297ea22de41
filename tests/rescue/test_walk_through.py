"""The commands under "A whole upgrade" in docs/rescue.md, run as they are printed."""

import os
import re
import shlex
import sys
import time

import pytest
from support import NO_CPU_BACKEND, ROOT, passed, python, run
from support.sisyphus import SISYPHUS, Setup

pytestmark = [pytest.mark.sisyphus, pytest.mark.torch]

# STAND-INS for torch 2.5: the text that it gave this layer, and a Python that has the package.
NORM = "LayerNorm((16,), eps=1e-05, elementwise_affine=True{})"
WAITS_TO_BE_CUT_OFF = """
def train_step(_step=train_step, **given):
    import os, time
    if os.path.exists("../wait") and os.path.exists("../output/models/epoch.002.opt.pt"):
        open("../is waiting", "w").close(), time.sleep(60)
    _step(**given)
"""
CONFIG = """
def main():
    python = tk.Path(os.path.abspath("python"), hash_overwrite="python")
    for name, more in {{"baseline": {{}}, "conformer": {{"norm": {norm!r}}}}}.items():
        more["torch_dataloader_opts"] = {{"num_workers": 0}}
        job = training(settings=more, code={code!r}, returnn_python_exe=python, num_epochs=3)
        job.add_alias(name)
        tk.register_output(name, job.out_learning_rates)
"""
SET_UP_THE_CONFORMER = """
from sisyphus import manager, tk
jobs = [job for job in tk.sis_graph.jobs() if "conformer" in job.get_aliases()]
jobs[0]._sis_setup_directory(), manager.create_aliases(jobs)
"""


def use_software(setup, interpreter, norm):
    config = setup.example + CONFIG.format(norm=norm, code=WAITS_TO_BE_CUT_OFF)
    (setup.folder / "config/__init__.py").write_text(config)
    write_script(setup.folder / "python", interpreter)


def write_script(path, *command):
    path.write_text(f'#!/bin/sh\nexec {shlex.join(map(str, command))} "$@"\n')
    path.chmod(0o755)


@pytest.fixture
def setup(tmp_path, bare_python, forked_bare_python):
    """A setup in which one training was cut off, and a stock manager has run after the upgrade."""
    setup = Setup(tmp_path / "setup", bare_python)
    (setup.folder / "recipe/returnn_dist_compat").unlink()
    use_software(setup, python("-V")[0], NORM.format(""))
    setup.script(SET_UP_THE_CONFORMER)
    (job,) = setup.jobs()
    passed(setup.sis("worker", job, "create_files", "1"))
    (job / "wait").touch()
    cut_off = setup.sis("worker", job, "run", "1", until=lambda _: (job / "is waiting").exists())
    (job / "log.run.1").write_text(cut_off.output)
    (job / "wait").unlink()
    for file in job.iterdir():
        os.utime(file, (time.time() - 86400,) * 2)

    use_software(setup, forked_bare_python, NORM.format(", bias=True"))
    setup.sis("m", "-r", until=lambda _: len(list(job.parent.glob("*/error.run.1"))) == 2)
    assert NO_CPU_BACKEND in (setup.folder / "alias/baseline/log.run.1").read_text()
    return setup


def printed_blocks(language):
    page = (ROOT / "docs/rescue.md").read_text("utf-8")
    section = page.partition("\n## A whole upgrade\n")[2].partition("\n## ")[0]
    return re.findall(f"(?s)```{language}\n(.*?)```", section)


def printed_steps():
    """Each command, with a pattern for its output. `…` stands for any text, and hashes may vary."""
    for block in printed_blocks("console"):
        for step in re.split(r"(?m)^\$ ", block)[1:]:
            command, _, output = step.partition("\n")
            pattern = ".*".join(map(re.escape, re.split(r"(?m)^…\n|…", output)))
            yield command, re.sub(r"(?<=Job\\\.)\w{12}", r"\\w{12}", pattern)


def test_the_commands_print_what_the_page_shows_and_both_trainings_finish(setup, tmp_path):
    (checkpoint,) = setup.folder.glob("work/**/epoch.002.pt")
    before = checkpoint.stat().st_mtime_ns
    (tmp_path / "returnn_dist_compat").symlink_to(ROOT)  # the clone, in the home folder
    write_script(tmp_path / "sis", setup.interpreter, SISYPHUS / "sis")
    write_script(tmp_path / "python", setup.interpreter)
    path = os.pathsep.join([str(tmp_path), os.path.dirname(sys.executable), os.environ["PATH"]])
    setup.add_settings(*printed_blocks("python"))
    aliases = []
    for command, pattern in printed_steps():
        shell = ["bash", "-O", "expand_aliases", "-c", "\n".join([*aliases, command])]
        output = run(shell, {"HOME": tmp_path, "PATH": path}, cwd=setup.folder).output
        assert re.fullmatch(f"(?s){pattern}", output), f"$ {command}\n{output}"
        if command.startswith("alias "):
            aliases.append(command)

    assert (setup.folder / "alias/conformer").resolve() == checkpoint.parents[2]
    assert checkpoint.stat().st_mtime_ns == before
    for name in ("baseline", "conformer"):
        assert (setup.folder / f"alias/{name}/output/models/epoch.003.pt").exists()

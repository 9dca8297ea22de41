"""Each Python that RETURNN starts gets the fixes. A config with numpy's `repr` shows that."""

import shutil
import sys

import pytest
from support import NEW, PACKAGE, passed, release, run
from support.training import checkout

from returnn_dist_compat.sisyphus import entry_script

pytestmark = pytest.mark.torch
CONFIG = """#!rnn.py
import os, sys
backend, model, num_epochs = "torch", "model", 1
if "CHILD" in os.environ:
    try:
        print("THE CHILD HAS READ", np.float64(0.25), flush=True)
    finally:
        os._exit(0)
os.environ["CHILD"] = "1"
"""
SPAWN = """
from returnn.config import Config
from returnn.util.multi_proc_non_daemonic_spawn import NonDaemonicSpawnContext
child = NonDaemonicSpawnContext().Process(target=Config().load_file, args=["my.config"])
child.start(), child.join(), os._exit(0)
"""
PLACES = {
    "the process manager": "use_train_proc_manager = True",
    "restart_returnn": "from returnn.util.basic import restart_returnn; restart_returnn()",
    "the atfork patch": "patch_atfork = True",
    "multiprocessing": SPAWN,
}


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("way", ["stock", "a hooked job", "launch.py", "an install"])
def test_a_fix_acts_in_the_child(tmp_path, bare_python, way, place):
    if place == "the atfork patch" and not shutil.which("gcc"):
        pytest.skip("needs a C compiler")
    script = checkout(tmp_path / "returnn", release(NEW)) / "rnn.py"
    (tmp_path / "my.config").write_text(CONFIG + PLACES[place])
    command = {
        "stock": [bare_python, script],
        "a hooked job": [bare_python, entry_script.prepare(str(tmp_path), str(script), {})],
        "launch.py": [bare_python, PACKAGE / "launch.py", script],
        "an install": [sys.executable, script],
    }[way]
    env = {"PYTHONPATH": None, "TMPDIR": tmp_path}
    output = passed(run([*command, "my.config"], env, cwd=tmp_path)).output
    assert ("THE CHILD HAS READ 0.25" in output) == (way != "stock")


def test_another_program_that_is_given_the_script_gets_the_script(tmp_path, bare_python):
    text = "import os, sys; os.execv('/bin/cat', ['cat', sys.argv[0]])"
    (tmp_path / "rnn.py").write_text(text)
    assert passed(run([bare_python, PACKAGE / "launch.py", tmp_path / "rnn.py"])).output == text


def test_with_its_entry_gone_returnn_starts_again_as_on_stock(tmp_path, bare_python):
    (tmp_path / "rnn.py").write_text(
        "import shutil, subprocess, sys\n"
        "if not sys.argv[1:]:\n"
        "    shutil.rmtree('.dist_compat')\n"
        "    print(subprocess.run([sys.executable, sys.argv[0], 'child'], check=True).args[1])\n"
    )
    entry = entry_script.prepare(str(tmp_path), "rnn.py", {})
    result = passed(run([bare_python, entry], cwd=tmp_path))
    assert "starts again without the fixes" in result.ours[0]
    assert result.output.endswith("\nrnn.py\n")

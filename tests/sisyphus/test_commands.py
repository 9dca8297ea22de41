"""Where a job's command starts a script of its RETURNN, and where it only names one."""

import re
import shlex

import pytest

from returnn_dist_compat.sisyphus.commands import Redirection


@pytest.fixture
def redirection(tmp_path):
    return Redirection("/r", {"/opt/image.sh"}, str(tmp_path), lambda script: "ENTRY")


# `@` marks the word that has to become our entry.
COMMANDS = [
    "python3 @/r/rnn.py my.config",
    "/opt/image.sh @/r/tools/a.py /r/rnn.py",
    "python -u -X utf8 -W ignore @/r/rnn.py",
    "env A=1 nice python @/r/x/../rnn.py",
    "mpirun -np 2 python @/r/rnn.py",
    "python -mtorch.distributed.run --nnodes 1 @/r/rnn.py",
    "python -m torch.distributed.launch --nnodes 1 @/r/rnn.py my.config",
    "mpirun.openmpi -np 2 -map-by node -mca pml ob1 -x A --tag-output python3.11 @/r/rnn.py",
    "srun --ntasks=2 -p gpu timeout 5h taskset -c 0-3 /opt/image.sh -uWignore @/r/rnn.py",
    "apptainer exec --nv -B /work image.sif torchrun --nproc_per_node 2 @/r/rnn.py",
    "python -um torch.distributed.run --standalone @/r/rnn.py",
    "./prepare.py torchrun /r/rnn.py",
    "grep -l python /r/rnn.py",
    "sed -i s/python/python3/ /r/rnn.py",
    "black --target-version python3 /r/rnn.py",
    "python-modernize /r/rnn.py",
    "/opt/python/bin/pylint /r/rnn.py",
    "timeout 5 grep python /r/rnn.py",
    "srun --overlap grep python /r/rnn.py",
    "env A=1 unknown python /r/rnn.py",
    "python -um py_compile /r/rnn.py",
    "python -uc pass /r/rnn.py",
    "python - /r/rnn.py",
    "torchrun --no-python cat /r/rnn.py",
    "torchrun -m mine /r/rnn.py",
    "torchrun --nnodes 1 mine /r/rnn.py",
    "nice",
    "torchrun --standalone @/r/rnn.py",
    "python mine.py /r/rnn.py",
    "python -m pdb /r/rnn.py",
    "python -c pass /r/rnn.py",
    "python /r/setup.py",
    "python /r2/rnn.py",
    "python /r/tools/a.sh",
    "python -u",
    "echo python /r/rnn.py",
    "cp python /r/rnn.py copies",
    "grep main /r/rnn.py",
    "/opt/other.sh /r/rnn.py",
]


def before_and_after(text):
    return text.replace("@", ""), re.sub(r"@[^\s;]+", "ENTRY", text)


@pytest.mark.parametrize("command", COMMANDS)
def test_only_the_script_that_a_python_runs_is_redirected(redirection, command):
    before, after = before_and_after(command)
    assert redirection.of_words(before.split(), "/") == after.split()
    assert redirection.of_shell_text(before, "/") == after
    assert redirection.of_words(["sh", "-c", before], "/") == ["sh", "-c", after]


@pytest.mark.parametrize(
    "text",
    [
        "cat /r/rnn.py;  python @'/r/rnn.py' \"$1\" >log 2>&1 | tee  x",
        "# python /r/rnn.py\npython \\\n @/r/rnn.py && python @/r/tools/b.py",
        "echo 'a; python /r/rnn.py'",
        "python $ROOT/rnn.py",
        "python </r/rnn.py; python mine.py > /r/rnn.py; python 2> /r/tools/log.py",
        "A=$PWD 2>log python @/r/rnn.py",
        "files=(python /r/rnn.py); if python @/r/rnn.py; then exec python @/r/rnn.py; fi",
        "cd /r && python @rnn.py; cd tools; python @a.py; cd /; python rnn.py",
        "cat <<END\npython /r/rnn.py\nEND",
    ],
)
def test_the_rest_of_a_shells_text_stays_to_the_letter(redirection, text):
    before, after = before_and_after(text)
    assert redirection.of_shell_text(before, "/") == after


def test_a_relative_script_counts_from_the_commands_folder(redirection):
    assert redirection.of_words(["python", "rnn.py"], "/r") == ["python", "ENTRY"]
    assert redirection.of_words(["python", "rnn.py"], "/") == ["python", "rnn.py"]


def test_a_shell_script_is_redirected_only_in_the_jobs_folder_and_stays_as_it_is(
    redirection, tmp_path, tmp_path_factory
):
    text = "#!/usr/bin/env bash\npython /r/rnn.py\n"
    outside = tmp_path_factory.mktemp("outside")
    for folder in (tmp_path, outside):
        (folder / "rnn.sh").write_text(text)
        (folder / "rnn.sh").chmod(0o755)
    changed = ["-c", text.replace("/r/rnn.py", "ENTRY") + "\n\nexit", "./rnn.sh", "1"]
    for start, shell in [("./rnn.sh 1", "/usr/bin/env bash"), ("sh ./rnn.sh 1", "sh")]:
        assert redirection.of_words(shlex.split(start), str(tmp_path)) == shell.split() + changed
        assert redirection.of_words(shlex.split(start), str(outside)) == shlex.split(start)
    assert (tmp_path / "rnn.sh").read_text() == text
    assert redirection.of_words(["sh", "./rnn.sh"], str(tmp_path)) == ["sh", *changed[:-1]]
    assert redirection.of_words(["rnn.sh"], str(tmp_path)) == ["rnn.sh"]  # one on the PATH
    for before, is_opened in [("set -e", True), ("sed -i s/a/b/ rnn.sh", False), ("cd x", False)]:
        assert (
            "ENTRY" in redirection.of_shell_text(f"{before} && ./rnn.sh", tmp_path)
        ) == is_opened
    (tmp_path / "rnn.sh").chmod(0o644)
    assert redirection.of_words(["./rnn.sh"], str(tmp_path)) == ["./rnn.sh"]  # and fails


def test_a_script_that_is_run_by_its_first_line_is_redirected_only_if_that_is_returnns(tmp_path):
    redirection = Redirection(str(tmp_path), set(), "/job", lambda script: f"ENTRY for {script}")
    (tmp_path / "rnn.py").touch(0o755)
    ours = ["/usr/bin/env", "python3", "ENTRY for ./rnn.py"]
    for line, words in [("/usr/bin/env python3", ours), ("/opt/py", ["./rnn.py"])]:
        (tmp_path / "rnn.py").write_text(f"#!{line}\n")
        assert redirection.of_words(["./rnn.py", "a"], str(tmp_path)) == [*words, "a"]


@pytest.mark.parametrize("first", ["#!/bin/bash\ncd $(dirname $BASH_SOURCE)", "#!/usr/bin/perl"])
def test_a_script_that_has_to_stay_a_file_is_left_alone(redirection, tmp_path, first):
    (tmp_path / "run").write_text(f"{first}\npython /r/rnn.py")
    (tmp_path / "run").chmod(0o755)
    assert redirection.of_words(["./run"], str(tmp_path)) == ["./run"]

"""Whether a task can resume, from the source of its recipe."""

import pytest
from support import checkout_of

from returnn_dist_compat.rescue.recipes import can_resume

BASE = "class Base(Job):\n def tasks(self): yield Task('run', resume='run')"


@pytest.mark.parametrize(
    "source, answer",
    [
        ("class Own(Job):\n def tasks(self): yield Task('run', 'run')", True),
        ("class Own(Job):\n def tasks(self): yield tk.Task(start='run', resume=None)", False),
        (
            "class Own(Job):\n def tasks(self): yield Task('a', resume='a'); yield Task('run')",
            False,
        ),
        ("class Own(Job):\n def tasks(self): yield Task('run', resume=self.how)", None),
        ("class Own(Job):\n def tasks(self): yield Task('run', **self.how)", None),
        ("class Own(Job):\n def tasks(self): yield Task('run'); yield Task(name, 'a')", None),
        ("class Own(Job):\n def tasks(self): yield Task('run', 'a') if a else Task('run')", None),
        ("class Own(Job):\n def tasks(self): yield from super().tasks(); yield Task('run')", None),
        ("from .base import Base\nclass Own(Base): pass", True),
        ("from mine import base as other\nclass Own(other.Base): pass", True),
        ("import mine.base\nclass Own(mine.base.Base): pass", True),
        ("from mine import *\nclass Own(Base): pass", True),
        ("from .base import Base\nclass Own(Mixin, Base): pass", None),
        ("from .jobs import Own", None),
        ("class Own(", None),
    ],
)
def test_only_plain_words_count(tmp_path, source, answer):
    (tmp_path / "recipe/mine").mkdir(parents=True)
    for name, text in {"__init__": "from .base import *", "base": BASE, "jobs": source}.items():
        (tmp_path / f"recipe/mine/{name}.py").write_text(text)
    assert can_resume(tmp_path / "work/mine/jobs/Own.a", "mine/jobs/Own.a", "run") is answer


@pytest.mark.sisyphus
@pytest.mark.parametrize(
    "job, answer",
    [
        ("training/ReturnnTrainingJob", True),
        ("rasr_training/ReturnnRasrTrainingJob", True),
        ("forward/ReturnnForwardJobV2", True),
        ("hdf/ReturnnRasrDumpHDFJob", False),
        ("compile/TorchOnnxExportJob", False),
    ],
)
def test_the_jobs_of_i6_core(tmp_path, job, answer):
    (tmp_path / "recipe").mkdir()
    (tmp_path / "recipe/i6_core").symlink_to(checkout_of("I6_CORE_ROOT"))
    assert can_resume(tmp_path / "work/a", f"i6_core/returnn/{job}.a", "run") is answer

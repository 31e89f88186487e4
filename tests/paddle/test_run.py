"""`graphcore run`: modules, child processes, and what other libraries have dropped."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from graphcore.porting import legacy

pytestmark = pytest.mark.cpu_only


def run(folder, files, *arguments, path=()):
    for name, text in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)
    env = os.environ | {"PYTHONPATH": os.pathsep.join([*map(str, path), os.environ.get("PYTHONPATH", "")])}
    command = [sys.executable, "-m", "graphcore", "run", *arguments]
    return subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)


MODULE = """
import sys
from . import SIZE
print(__name__, SIZE, sys.argv[0] == __file__, sys.argv[1:], "numpy" in sys.modules)
import six_or_so
"""


def test_a_module_runs_as_under_python_and_before_numpy_is_loaded(tmp_path):
    done = run(tmp_path, {"kit/__init__.py": "SIZE = 3", "kit/train.py": MODULE}, "-m", "kit.train", "-m", "--", "x")
    assert done.stdout == "__main__ 3 True ['-m', '--', 'x'] False\n"
    assert done.returncode == 1 and done.stderr.endswith("No module named 'six_or_so'\n")
    done = run(tmp_path, {}, "-m", "kit.absent")
    assert done.returncode == 1 and done.stderr.endswith("No module named kit.absent\n") and "Trace" not in done.stderr


PARENT = """
import multiprocessing, subprocess, sys

def child():
    import paddle
    print(paddle.__version__, sys.mine, "graphcore.paddle.dataset" in sys.modules, flush=True)

if __name__ == "__main__":
    process = multiprocessing.get_context("spawn").Process(target=child)
    process.start()
    process.join()
    code = "import collections; print(collections.Mapping); raise ModuleNotFoundError(name='six')"
    subprocess.run([sys.executable, "-c", code])
"""


def test_children_keep_the_alias_and_their_own_sitecustomize(tmp_path):
    files = {"train.py": PARENT, "site/sitecustomize.py": "import sys; sys.mine = 'kept'"}
    # The folder tests/paddle is on the path too, and must not be taken for the package.
    done = run(tmp_path, files, "train.py", path=[tmp_path / "site", Path(__file__).parents[1]])
    assert done.stdout == "1.8.5 kept False\n<class 'collections.abc.Mapping'>\n", done.stderr
    assert done.stderr.count("graphcore-fluid[legacy]") == 1


OLD_HABITS = """
import importlib, inspect, operator
import numpy as np
from PIL import Image, ImageDraw
from graphcore.porting.legacy import ALIASES
import yaml

for module, names in ALIASES.items():
    for name in names:
        operator.attrgetter(name)(importlib.import_module(module))
assert np.float is float and Image.ANTIALIAS == Image.LANCZOS and inspect.getargspec(lambda a, **b: 0).keywords == "b"
assert min(ImageDraw.Draw(Image.new("L", (9, 9))).textsize("cat")) > 0
print(yaml.load(""), type(np.__loader__).__name__)
"""


def test_dropped_aliases_are_back_only_under_run(tmp_path):
    files = {"train.py": OLD_HABITS, "yaml.py": "FullLoader = 'full'\ndef load(stream, Loader): return Loader"}
    done = run(tmp_path, files, "train.py")
    assert done.stdout == "full SourceFileLoader\n", done.stderr
    assert "float" not in vars(np)


@pytest.mark.parametrize(
    "habit",
    ["float(one)", "'%d' % one", "np.zeros(2).__setitem__(0, one)", "one.tostring()", "np.fromstring(b'a', 'u1')"],
)
@pytest.mark.skipif(np.lib.NumpyVersion(np.__version__) < "2.4.0", reason="this NumPy still has these habits")
def test_errors_of_a_new_numpy_name_the_extra(habit, monkeypatch):
    with pytest.raises((TypeError, ValueError, AttributeError)) as caught:
        eval(habit, {"np": np, "one": np.ones(1)})
    assert "[legacy]" in legacy.advice(caught.value)
    monkeypatch.setattr(np, "__version__", "2.2.6")
    assert legacy.advice(caught.value) is None

"""`graphcore check`. What counts as unsupported is made up here, so that these tests outlast any real gap."""

import sys
from pathlib import Path

import pytest

from graphcore import cli, fluid
from graphcore.fluid.compat.absent import GAPS
from graphcore.fluid.compat.refused import refused
from graphcore.porting.check import check

pytestmark = pytest.mark.cpu_only


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(fluid, "Old", refused("fluid.Old", "it is old."), raising=False)


def problems(source):
    Path("a.py").write_bytes(source.encode() if isinstance(source, str) else source)
    report, is_supported = check([Path()])
    found = [line.removeprefix("  a.py:").split(";")[0] for line in report.splitlines() if line.startswith("  ")]
    assert is_supported == (not found)
    return sorted(found)


FLUID = "import paddle.fluid as fluid\n"


@pytest.mark.parametrize(
    "source, expected",
    [
        ("import paddle\npaddle.fluid.layers.nope(1).shape", ["2: fluid.layers.nope"]),
        ("import paddle.fluid.nope as n\nn.more", ["1: fluid.nope"]),
        ("from paddle.fluid.layers import (\nfc,\nnope)\nnope()", ["3: fluid.layers.nope"]),
        ("from paddle import fluid as F\nL = F.layers\ndef f():\n L.nope", ["4: fluid.layers.nope"]),
        ("def f():\n fluid.nope\n" + FLUID, ["2: fluid.nope"]),
        ("from paddle.fluid import *\nlayers.nope\nmine.nope", ["2: fluid.layers.nope"]),
        ("from .common import *\nfluid.nope", ["2: fluid.nope"]),
        ("try:\n from paddle import fluid\nexcept ImportError:\n fluid = None\nfluid.nope", ["5: fluid.nope"]),
        (
            "import graphcore.fluid\nfrom graphcore import paddle\ngraphcore.fluid.a, paddle.b",
            ["3: fluid.a", "3: paddle.b"],
        ),
        ("import paddle\npaddle.dataset.mnist.train(), paddle.dataset.mnist.nope", ["2: paddle.dataset.mnist.nope"]),
        (FLUID + "getattr(fluid, 'nope'), getattr(fluid, 'maybe', None)", ["2: fluid.nope"]),
        (FLUID + "f'{fluid.core.VarDesc.VarType.FP99}'", ["2: fluid.core.VarDesc.VarType.FP99"]),
        (FLUID + "fluid.layers.relu(x,\n nope=1, name='a', **more)", ["3: fluid.layers.relu(nope=)"]),
        (FLUID + "exe = fluid.Executor()\nexe.run(nope=1)\nexe.nope()", ["3: Executor.run(nope=)", "4: Executor.nope"]),
        (FLUID + "fluid.default_main_program().global_block().nope", ["2: Block.nope"]),
        (FLUID + "from paddle.fluid import Old\nclass A(Old): pass", ["2: fluid.Old", "3: fluid.Old"]),
        (FLUID + "fluid.Old.part(any=1).more", ["2: fluid.Old.part"]),
    ],
)
def test_each_way_to_name_something(source, expected):
    assert problems(source) == expected


@pytest.mark.parametrize(
    "source",
    [
        "# fluid.nope\n'fluid.nope \\d'",
        "def f(fluid): fluid.nope\n[fluid.nope for fluid in x]",
        "from paddle.fluid import layers\ndef f():\n layers = []\n layers.append(1)",
        "import mine.paddle as paddle\nfrom . import fluid as f\npaddle.nope, f.nope",
        "fluid.layers.mine = 1\nfluid.layers.mine",
        "p = fluid.Program()\np.mine = 1\np.mine, p.random_seed, p.blocks",
        "x = fluid.Program()\nx = x.other()\nx = 3\nx.real",
        "a = b\nb = a\na.nope",
        "import graphcore.__main__\ngraphcore.alias_paddle()",
        "open('ran', 'w')",
        "x = " + "1 + " * 500 + "1",
    ],
)
def test_what_is_no_problem(source):
    assert problems(FLUID + source) == [] and not Path("ran").exists()


def test_a_name_counts_as_soon_as_the_library_has_it(monkeypatch):
    monkeypatch.setattr(fluid.layers, "nope", lambda x: x, raising=False)
    assert problems(FLUID + "fluid.layers.nope(x=1)") == []


def test_all_that_is_left_out_is_listed_with_its_reason():
    for gap in GAPS:
        paths = [f"{module}.{name}" for module, names in gap.names.items() for name in names.split()]
        assert len(problems("import paddle; from paddle import fluid\n" + "\n".join(paths))) == len(paths)
    problems("import paddle\npaddle.nn\npaddle.fluid.dygraph.guard()")
    assert check([Path()])[0].count(" build a Program") == 2


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.replace("\n", "\r").encode(),
        lambda text: text.replace("#", "# coding: gbk").encode("gbk"),
    ],
)
def test_files_as_people_save_them(saved):
    assert problems(saved(f"# 训练\n{FLUID}\nfluid.nope('模型')\n")) == ["4: fluid.nope"]


def test_files_that_python_3_rejects_are_named_and_still_searched():
    python2 = (
        FLUID + 'print "it\'s fluid.text", fluid.a # fluid.b\n"""\nfluid.c\n"""\nfrom paddle import (\n d)\nfluid.Old'
    )
    found = problems(python2)
    assert found[0].startswith("2: Missing parentheses") and found[1:] == ["2: fluid.a", "7: paddle.d", "8: fluid.Old"]
    gbk = f"{FLUID}'训练'\nfluid.a".encode("gbk")
    unreadable, name = problems(gbk)
    assert unreadable.startswith("2: (unicode error) 'utf-8'") and name == "3: fluid.a"
    assert len(problems(FLUID.encode("utf-16"))) == len(problems("x" + ".y()" * 5000)) == 1


def test_the_command(monkeypatch, capsys):
    def command(*paths):
        monkeypatch.setattr(sys, "argv", ["graphcore", "check", *paths])
        with pytest.raises(SystemExit) as stop:
            cli.main()
        return stop.value.code, capsys.readouterr().out

    for name, code in {
        "a/b.py": "fluid.Excutor\nfluid.Old",
        "c.py": "",
        ".git/d.py": "?",
        "site-packages/e.py": "?",
    }.items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(FLUID + code)
    assert command(".", "c.py") == (
        1,
        "graphcore has no such name.\n  a/b.py:2: fluid.Excutor; the closest name is 'Executor'\n\n"
        "Refused: it is old.\n  a/b.py:3: fluid.Old\n\n2 problems in 1 of 2 files.\n",
    )
    assert command("c.py") == (0, "Nothing unsupported in 1 file.\n")
    Path("empty").mkdir()
    assert command("empty")[0] == "graphcore check: there are no Python files in empty"
    assert "no file or folder" in command("absent.py")[0] and "not a folder or a Python file" in command("a.ipynb")[0]


def test_packages_that_paddle_brought_are_named_if_they_are_not_installed(monkeypatch):
    monkeypatch.setattr("graphcore.porting.legacy.MODULES", {"json", "not_installed", "a"})
    Path("a.py").write_text("import json, a\nfrom not_installed.moves import range")
    assert "not installed: not_installed. To get them: pip install" in check([Path()])[0]

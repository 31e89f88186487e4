"""The command line, the `paddle` alias, packaging, and the code in the docs."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.cpu_only

ROOT = Path(__file__).parents[1]

SCRIPT = """
import sys
import paddle
import paddle.fluid as fluid
import paddle.fluid.layers as layers
from paddle.fluid.layers.nn import linear_chain_crf
from paddle.fluid.optimizer import SGD
import graphcore.fluid, ops
paddle.enable_static()
with fluid.initializer.init_on_cpu():
    assert paddle.__version__ == paddle.version.full_version == "1.8.5" and paddle.version.minor == "8"
assert fluid is paddle.fluid is graphcore.fluid and SGD is fluid.optimizer.SGD and fluid.__name__ == "graphcore.fluid"
assert layers is fluid.layers and linear_chain_crf is layers.nn.linear_chain_crf
print(__name__, ops.MINE, sys.argv[1:], fluid.Executor().run(fetch_list=[layers.fill_constant([1], "int64", 3)])[0])
sys.exit(7)
"""


def python(*arguments, **options):
    return subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True, **options)


def test_run_gives_a_script_paddle_its_arguments_and_its_own_modules(tmp_path):
    (tmp_path / "train.py").write_text(SCRIPT)
    (tmp_path / "ops.py").write_text("MINE = True")
    done = python("-m", "graphcore", "run", tmp_path / "train.py", "--help", "--", "x")
    assert (done.stdout, done.returncode) == ("__main__ True ['--help', '--', 'x'] [3]\n", 7), done.stderr


def test_a_missing_script_is_a_usage_error():
    done = python("-m", "graphcore", "run", "absent.py")
    assert done.returncode == 2 and "absent.py" in done.stderr and "Traceback" not in done.stderr


def test_importing_aliases_nothing_and_loads_no_compiler():
    done = python(
        "-c", "import sys, graphcore.fluid; print({'numba', 'networkx', 'paddle'} & set(sys.modules)); import paddle"
    )
    assert done.stdout == "set()\n" and "No module named 'paddle'" in done.stderr


def test_an_unsupported_paddle_module_is_named():
    done = python("-c", "import graphcore; graphcore.alias_paddle(); graphcore.alias_paddle(); import paddle.nn")
    assert "paddle.nn is not supported: graphcore leaves out the API of Paddle 2. Instead, load" in done.stderr


def test_every_folder_of_source_is_a_package_of_a_readable_size():
    for root in ("graphcore", "ops/graphcore_ops", "runtime/graphcore_runtime"):
        for folder in {path.parent for path in (ROOT / root).rglob("*.py")}:
            assert (folder / "__init__.py").exists() and len(list(folder.glob("*.py"))) <= 17, folder


def test_a_model_is_read_without_the_public_api():
    script = """if True:
        import sys
        from graphcore.formats.paddle.program_reader import parse_program
        print(len(parse_program(open(sys.argv[1], "rb").read(), "it").blocks), "graphcore.fluid" in sys.modules)
    """
    assert python("-c", script, ROOT / "tests/saved_by_fluid/models/tagger/inference/__model__").stdout == "1 False\n"


def scripts_in_the_docs():
    """A page's blocks run one after another, but each of the reference's examples stands alone."""
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]:
        blocks = re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)
        for script in filter(None, blocks if page.name == "api.md" else ["\n".join(blocks)]):
            yield pytest.param(page, script, id=page.name)


@pytest.mark.parametrize(("page", "script"), list(scripts_in_the_docs()))
def test_the_code_in_the_docs_runs(page, script):
    exec(compile(script, str(page), "exec"), {"__name__": "docs"})

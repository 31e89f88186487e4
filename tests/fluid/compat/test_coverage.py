"""Fluid's public names: each is here with its signature, or says why it is not. And the pages that list them."""

import ast
import inspect
import re
import subprocess
import sys

import numpy as np
import pytest
import write_docs

from graphcore import fluid
from graphcore.fluid.compat.absent import GAPS

pytestmark = pytest.mark.cpu_only


@pytest.mark.parametrize("page", write_docs.PAGES, ids=lambda path: path.name)
def test_the_generated_pages_are_current(page):
    is_current = page.read_text(encoding="utf-8") == write_docs.PAGES[page]()
    assert is_current, "run `make docs`"


# Programs never call these constructors, or they only refuse.
OWN_SIGNATURES = {"DataLoader", "Variable"}


def test_every_call_that_fluid_takes_means_the_same_here():
    """There may be more parameters at the end, and defaults where Fluid had none."""
    wrong = []
    for module, name, parameters in write_docs.fluid_names():
        item = getattr(write_docs.module_named(module), name, None)
        if item is None or parameters is None or name in OWN_SIGNATURES or write_docs.is_refused(item):
            continue
        theirs = ast.parse(f"def f({parameters}): pass").body[0].args
        ours = list(inspect.signature(item).parameters.values())
        defaults = [None] * (len(theirs.args) - len(theirs.defaults)) + theirs.defaults
        if [p.name for p in ours[: len(theirs.args)]] != [argument.arg for argument in theirs.args]:
            wrong.append(name)
        for parameter, default in zip(ours, defaults, strict=False):
            own = list(parameter.default) if isinstance(parameter.default, tuple) else parameter.default
            if default and repr(own) != ast.unparse(default):
                wrong.append(f"{name}({parameter.name})")
        wrong += [name for p in ours[len(defaults) :] if p.default is p.empty and "VAR" not in p.kind.name]
    assert not wrong


def test_each_name_that_is_left_out_says_so():
    for gap in GAPS:
        for path, names in gap.names.items():
            for name in names.split() if not path.startswith("fluid.proto") else ():
                error = NotImplementedError if gap.importable else AttributeError
                with pytest.raises(error, match=f"{name}.* is not supported.*{re.escape(gap.subject)}. Instead"):
                    getattr(write_docs.module_named(path), name).anything()


MISTAKES = {
    "from {}.fluid import dygraph; dygraph.guard()": "leaves out dygraph mode",
    "from {}.fluid.dygraph.nn import *; Linear(1, 2)": "leaves out dygraph mode",
    "from {}.fluid.contrib.slim.quantization import QuantizationFreezePass as Pass; Pass()": "leaves out slim",
    "import {}.fluid.contrib.mixed_precision.decorator as amp; amp.decorate(None)": "leaves out mixed precision",
    "from {}.fluid.incubate.fleet.parameter_server.pslib import fleet; fleet.init()": "parameter servers",
    "from {}.fluid import XPUPlace": "other accelerators",
    "from {}.fluid.backward import _rename_arg_": "private name",
    "from {}.fluid.layers import softmax_cross_entropy": "the closest name is 'softmax_with_cross_entropy'",
    "import {}.fluid as fluid; fluid.Excutor": "the closest name is 'Executor'",
}

TRY_EACH = """
import sys, graphcore
graphcore.alias_paddle()
for statement in sys.argv[1:]:
    try:
        exec(statement)
    except (ImportError, AttributeError, NotImplementedError) as error:
        print(str(error).splitlines()[0])
"""


def test_imports_say_so_too_under_both_names():
    cases = {line.format(root): text for root in ("graphcore", "paddle") for line, text in MISTAKES.items()}
    cases |= {"import paddle.nn.functional": "Paddle 2", "import paddle; paddle.nn": "Paddle 2"}
    cases["import paddle.batch; print(*paddle.batch(lambda: 'abc', 2)())"] = "['a', 'b'] ['c']"
    cases["import paddle.regularizer; print(paddle.regularizer.L2Decay)"] = "L2Decay"
    cases["from paddle.fluid.transpiler import memory_optimize, DistributeTranspiler as T; T()"] = "parameter servers"
    printed = subprocess.check_output([sys.executable, "-c", TRY_EACH, *cases], text=True).splitlines()
    for line, text in zip(printed, cases.values(), strict=True):
        assert text in line


def test_require_version():
    fluid.require_version("1.6.0")
    fluid.require_version("1.8.5.0", "2")
    for bounds in [("1.10",), ("1.5", "1.8"), ("1.8rc",), (1.8,)]:
        with pytest.raises(ValueError, match=r"1\.8"):
            fluid.require_version(*bounds)


def test_flags_are_set_together_or_not_at_all():
    before = fluid.get_flags(["FLAGS_benchmark"])
    with pytest.raises(ValueError, match="no flag 'FLAGS_other'"):
        fluid.set_flags({"FLAGS_benchmark": "changed", "FLAGS_other": 1})
    assert fluid.get_flags("FLAGS_benchmark") == before


def test_weighted_average():
    average = fluid.average.WeightedAverage()
    average.add(np.array([2.0]), 1)
    average.add(5, 2)
    assert average.eval() == [4]
    average.reset()
    with pytest.raises(ValueError, match="nothing to average"):
        average.eval()


def test_wrap_decorator_keeps_the_signature():
    @fluid.wrapped_decorator.wrap_decorator(lambda function: lambda *args: 2 * function(*args))
    def add(a, b=1):
        return a + b

    assert (add(2), str(inspect.signature(add))) == (6, "(a, b=1)")


def test_the_install_check_leaves_the_default_program_alone(capsys):
    fluid.install_check.run_check()
    assert "works on CPUPlace" in capsys.readouterr().out and not fluid.default_main_program().global_block().ops

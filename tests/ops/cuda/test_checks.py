"""The three checks that stand in for a GPU: each passes on our kernels, and fails on a planted fault."""

import re
from pathlib import Path

import numpy as np
import pytest
from support import evaluate, fresh, sequences

from graphcore import extend, fluid
from graphcore.fluid import layers
from graphcore_ops.cuda import launch
from graphcore_ops.cuda.elementwise import fused
from graphcore_ops.ir.graph import PRIMITIVES
from graphcore_ops.primitives.elementwise import basic as elementwise
from graphcore_ops.primitives.elementwise import special
from graphcore_ops.primitives.elementwise.fused import Formula, Input, Term

pytestmark = pytest.mark.standin_only

FOLDER = Path(launch.__file__).parent
SOURCES = sorted(path.relative_to(FOLDER).as_posix() for path in FOLDER.rglob("*.cu"))


def compile_for_hardware(source):
    from emulation import compile_with_nvrtc

    compile_with_nvrtc(launch.read_source("common.cuh") + source, ["--std=c++17"], "sm_90")


@pytest.mark.parametrize("name", SOURCES)
def test_every_source_compiles_to_machine_code(name):
    """Each dtype that the suite uses is compiled as far as PTX when it is used."""
    compile_for_hardware(launch.typed_source(launch.read_source(name), np.dtype("float32")))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_every_scalar_expression_compiles_to_machine_code(dtype):
    assert special.erf in PRIMITIVES.values()
    terms, dtype, flag = [], np.dtype(dtype), np.dtype(bool)
    for each in PRIMITIVES.values():
        if "scalar" in each.traits and each is not elementwise.floor_divide:
            is_logic = each.name.startswith("logical")
            arguments = [0 if is_logic or name == "condition" else 1 for name in each.operands]
            terms.append(Term(each, tuple(arguments), flag if is_logic else dtype))
    inputs = (Input(flag, (True, False)), Input(dtype, (True, True)))
    compile_for_hardware(fused.kernel_source(Formula(inputs, tuple(terms), tuple(range(2, 2 + len(terms))))))


def test_nvrtc_refuses_what_only_a_host_compiler_takes():
    from emulation import CompileError

    with pytest.raises(CompileError, match="host function"):
        compile_for_hardware("typedef float T;\n" + launch.read_source("tensor/random.cu").replace("__device__ ", ""))


def on_both_places(build, **feed):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("support.PLACE", fluid.CPUPlace())
        expected = evaluate(build, **feed)
    return evaluate(build, **feed), expected


def fixed(shape):
    return fluid.initializer.NumpyArrayInitializer(np.random.default_rng(0).standard_normal(shape))


def crf_results():
    rng = np.random.default_rng(1)

    def build(x, y):
        cost = layers.linear_chain_crf(x, y, fluid.ParamAttr("w", fixed((22, 20))))
        return [cost, *fluid.gradients(cost, x), *layers.crf_nbest(x, "w", 3)]

    x, y = rng.standard_normal((9, 20)), rng.integers(0, 20, (9, 1))
    return on_both_places(build, x=sequences(x, [4, 5]), y=sequences(y, [4, 5]))


def lambda_results():
    def build(x):
        out = layers.lambda_layer(x, 4, 2, r=3, num_heads=2, param_attr=fluid.initializer.Constant(0.3))
        return [out, *fluid.gradients(layers.sin(out), x)]

    return on_both_places(build, x=np.random.default_rng(2).standard_normal((2, 3, 4, 5)))


def assert_agree(actual, expected):
    for got, want in zip(actual, expected, strict=True):
        np.testing.assert_allclose(got, want, atol=1e-9)


def plant(monkeypatch, right, wrong):
    def faulty(name, read=launch.read_source):
        return re.sub(right, wrong, read(name))

    monkeypatch.setattr(launch, "read_source", faulty)
    for module in ("sequence.chains", "lambda_position"):
        monkeypatch.setattr(f"graphcore_ops.cuda.{module}.kernels", launch.kernels.__wrapped__)


@pytest.mark.parametrize(
    ("results", "right", "wrong"),
    [
        (crf_results, r"__syncthreads\(\);(?=\s+// The cost)", ""),
        (crf_results, r"__syncthreads\(\);(?=\s+peak = centre_of\(scores)", ""),
        (crf_results, r"own \+ w.move\(i, j\)", "own + w.move(j, i)"),
        (lambda_results, r"k < x.window", "k + 1 < x.window"),
    ],
)
def test_emulation_catches_a_fault_in_a_kernel(results, right, wrong, monkeypatch):
    assert_agree(*results())
    plant(monkeypatch, right, wrong)
    with pytest.raises((AssertionError, ValueError)):
        assert_agree(*results())


def test_the_stand_in_catches_a_read_of_what_nothing_wrote(monkeypatch):
    def best_two(x):
        layers.create_parameter([5, 3], "float64", "w")
        return layers.crf_nbest(x, "w", 2)[1] * 2 + 1

    def decode():
        evaluate(best_two, x=sequences(np.full((2, 3), -np.inf), [2]))

    with pytest.raises(ValueError, match="no legal path"):
        decode()
    plant(monkeypatch, r"FOR_THREADS\(rank, k\) lags\[rank\] = PLUS_INFINITY;", "")
    with pytest.raises(AssertionError, match="nothing wrote"):
        decode()


def run_kernel(kernel):
    operation = extend.primitive(kernel)

    def planted(x):
        return operation(x)

    with fresh():
        return evaluate(extend.layer(planted), x=np.ones((2, 3)))


@pytest.mark.parametrize(
    ("kernel", "message"),
    [
        (lambda xp, x: x + np.ones(3), "host array was mixed"),
        (lambda xp, x: np.asarray(x), "Implicit conversion"),
        (lambda xp, x: xp.insert(x, 0, 1), "no attribute 'insert'"),
        (lambda xp, x: x.take(xp.arange(2), 0, mode="clip"), "unexpected keyword argument 'mode'"),
        (lambda xp, x: xp.exp(x, where=x > 0), "unexpected keyword argument 'where'"),
    ],
)
def test_the_stand_in_refuses_what_cupy_would(kernel, message):
    with pytest.raises((TypeError, AttributeError), match=message):
        run_kernel(kernel)


def test_the_stand_in_counts_a_hidden_wait():
    from standin import counts

    waits = []
    for kernel in (lambda xp, x: -x, lambda xp, x: -x if x.any() else x):
        counts.clear()
        run_kernel(kernel)
        waits.append(counts["wait"])
    assert waits == [0, 1]

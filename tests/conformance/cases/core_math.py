"""Dense algebra, broadcasting, Variable operators, reductions and activations."""

import numpy as np
from probe import case


def _register(name, function):
    function.__name__ = name
    case(function)


def _all_of(fluid, *outputs):
    """Lead with a weighted total, so that the checked gradient flows through every output."""
    layers = fluid.layers
    parts = [layers.scale(layers.mean(layers.sin(out)), scale=1.0 + 0.5 * i) for i, out in enumerate(outputs)]
    return (layers.sums(parts),) + outputs


# Matrix products


@case
def fc_flattens_trailing_axes(fluid, t):
    return t.run(fluid.layers.fc(t.input("x", t.normal(3, 2, 4)), 5))


@case
def fc_num_flatten_dims(fluid, t):
    return t.run(fluid.layers.fc(t.input("x", t.normal(2, 3, 2, 2)), 5, num_flatten_dims=2, act="tanh"))


@case
def fc_several_inputs(fluid, t):
    inputs = [t.input("a", t.normal(4, 3)), t.input("b", t.normal(4, 2, 3))]
    return t.run(fluid.layers.fc(inputs, 4, act="softmax"))


@case
def fc_without_bias_keeps_lod(fluid, t):
    x = t.input("x", t.normal(6, 3), lod=[[2, 1, 3]])
    return t.run(fluid.layers.fc(x, 2, bias_attr=False, act="relu"))


@case
def mul_col_dims(fluid, t):
    x = t.input("x", t.normal(2, 3, 4))
    y = t.input("y", t.normal(2, 2, 5), shape=[2, 2, 5])
    z = t.input("z", t.normal(12, 2), shape=[12, 2])
    return t.run(*_all_of(fluid, fluid.layers.mul(x, y, x_num_col_dims=2, y_num_col_dims=2), fluid.layers.mul(x, z)))


def _matmul(name, x_shape, y_shape, **attrs):
    def function(fluid, t):
        x = t.input("x", t.normal(*x_shape), shape=list(x_shape))
        y = t.input("y", t.normal(*y_shape), shape=list(y_shape))
        return t.run(fluid.layers.matmul(x, y, **attrs))

    _register("matmul_" + name, function)


_matmul("transpose_x", (4, 3), (4, 2), transpose_x=True)
_matmul("batched_transpose_y_alpha", (2, 3, 2, 4), (2, 3, 5, 4), transpose_y=True, alpha=0.25)
_matmul("batch_times_matrix", (2, 3, 4), (4, 5))
_matmul("matrix_times_batch", (4, 3), (2, 5, 4), transpose_x=True, transpose_y=True)
_matmul("vector_times_vector", (5,), (5,))
_matmul("batch_times_vector", (2, 3, 4), (4,))
_matmul("vector_times_matrix", (3,), (3, 4))


# Elementwise operations


def _elementwise(op, name, x_shape, y_shape, **attrs):
    def function(fluid, t):
        x = t.input("x", t.uniform(0.5, 2.0, *x_shape) if op == "pow" else t.normal(*x_shape))
        y = t.input("y", t.uniform(0.5, 2.0, *y_shape) if op == "div" else t.normal(*y_shape), shape=list(y_shape))
        return t.run(getattr(fluid.layers, "elementwise_" + op)(x, y, **attrs))

    _register("elementwise_%s_%s" % (op, name), function)


_elementwise("add", "middle_axis", (2, 3, 3, 3), (3,), axis=1)
_elementwise("add", "trailing_ones_and_act", (2, 3, 4, 2), (3, 1), axis=1, act="sigmoid")
_elementwise("sub", "both_sides_broadcast", (2, 1, 4), (2, 3, 1))
_elementwise("sub", "larger_y", (3, 4), (2, 3, 4))
_elementwise("mul", "leading_axis", (3, 3), (3,), axis=0)
_elementwise("div", "trailing_axes", (2, 3, 4), (3, 4))
_elementwise("max", "two_middle_axes", (2, 3, 4, 2), (3, 4), axis=1)
_elementwise("min", "single_value", (3, 4), (1,))
_elementwise("pow", "last_axis", (3, 4), (4,))


@case
def elementwise_mod_and_floordiv(fluid, t):
    x = t.input("x", np.array([[7, -7, 9, -9], [0, 12, -1, 5]], "int64"))
    y = t.input("y", np.array([2, 2, -4, -4], "int64"), shape=[4])
    return t.run(fluid.layers.elementwise_mod(x, y), fluid.layers.elementwise_floordiv(x, y), grad=False)


@case
def elementwise_integer_arithmetic(fluid, t):
    x = t.input("x", np.array([[7, -7, 9], [4, 12, -1]], "int32"))
    y = t.input("y", np.array([[2, 3, -4], [5, -5, 2]], "int32"))
    ops = ["add", "sub", "mul", "div", "max", "min"]
    return t.run(*[getattr(fluid.layers, "elementwise_" + op)(x, y) for op in ops], grad=False)


# Operators on Variable


@case
def operators_between_variables(fluid, t):
    x = t.input("x", t.uniform(0.5, 2.0, 3, 4))
    y = t.input("y", t.uniform(0.5, 2.0, 4), shape=[4])
    return t.run(*_all_of(fluid, x + y, x - y, x * y, x / y, x**y, -x))


@case
def operators_align_a_batch_axis_on_the_left(fluid, t):
    x = t.input("x", t.normal(3, 3))
    per_row = t.input("per_row", t.normal(3))
    per_column = t.input("per_column", t.normal(3), shape=[3])
    return t.run(*_all_of(fluid, x * per_row, x * per_column))


@case
def operators_with_python_numbers(fluid, t):
    x = t.input("x", t.uniform(0.5, 2.0, 3, 2))
    return t.run(*_all_of(fluid, x + 1, 2.5 + x, x - 0.5, 3 - x, x * 2, -1.5 * x, x / 4, 2 / x, x**2, 2**x))


@case
def operators_on_integers(fluid, t):
    x = t.input("x", np.array([[7, 8, 9], [0, 12, 5]], "int64"))
    y = t.input("y", np.array([[2, 3, 4], [5, 5, 2]], "int64"))
    return t.run(x + 1, x * 3, 10 - x, x // y, x % y, x // 2, x % 4, x / y, grad=False)


@case
def operators_compare(fluid, t):
    x = t.input("x", np.array([[1, 2, 3], [4, 0, -1]], "float32"))
    y = t.input("y", np.array([[1, 5, 0], [4, 1, -2]], "float32"))
    return t.run(x < y, x <= y, x > y, x >= y, x == y, x != y, x > 1, x <= 2.0, grad=False)


@case
def operators_take_the_left_dtype(fluid, t):
    x = t.input("x", t.uniform(1.2, 3.8, 2, 3))
    n = t.input("n", t.ints(5, 2, 3))
    return t.run(x * n, n + x, x.astype("float64"), x.astype("int32"), n.astype("float32"), grad=False)


@case
def operators_index_and_slice(fluid, t):
    x = t.input("x", t.normal(3, 4, 5), shape=[3, 4, 5])
    return t.run(*_all_of(fluid, x[1], x[:, 1:3], x[:, -1], x[1:, :, :-2], x[0, 2, 3], x[::-1]))


# Sums and reductions


@case
def scale_bias_order(fluid, t):
    x = t.input("x", t.normal(3, 4))
    after = fluid.layers.scale(x, scale=2.0, bias=0.5)
    before = fluid.layers.scale(x, scale=0.7, bias=0.5, bias_after_scale=False, act="tanh")
    return t.run(*_all_of(fluid, after, before))


@case
def sum_sums_and_mean(fluid, t):
    a, b, c = [t.input(name, t.normal(2, 3)) for name in "abc"]
    layers = fluid.layers
    return t.run(*_all_of(fluid, layers.sum([a, b, a]), layers.sums([b, c]), layers.sum(c), layers.mean(a)))


def _reduce(op):
    def function(fluid, t):
        x = t.input("x", t.uniform(0.6, 1.4, 2, 3, 4))
        layer = getattr(fluid.layers, "reduce_" + op)
        outputs = layer(x), layer(x, dim=1), layer(x, dim=-1, keep_dim=True), layer(x, dim=[0, 2])
        return t.run(*_all_of(fluid, *outputs), layer(x, keep_dim=True))

    _register("reduce_" + op, function)


for _op in ("sum", "mean", "max", "min", "prod"):
    _reduce(_op)


@case
def reduce_never_gives_rank_zero(fluid, t):
    v = t.input("v", t.normal(5))
    m = t.input("m", t.normal(2, 3))
    return t.run(*_all_of(fluid, fluid.layers.reduce_sum(v, dim=0), fluid.layers.reduce_mean(m)))


@case
def reduce_all_and_any(fluid, t):
    x = t.input("x", np.array([[True, True, False], [True, False, False]]))
    layers = fluid.layers
    outputs = layers.reduce_all(x), layers.reduce_all(x, dim=0), layers.reduce_any(x, dim=0, keep_dim=True)
    return t.run(*outputs, grad=False)


@case
def cumsum_variants(fluid, t):
    x = t.input("x", t.normal(3, 4))
    cumsum = fluid.layers.cumsum
    return t.run(*_all_of(fluid, cumsum(x), cumsum(x, axis=0, reverse=True), cumsum(x, axis=1, exclusive=True)))


# Activations and unary math


def _unary(name, low, high, *calls):
    """Apply each call, a layer name or (layer name, attributes), to its own input."""

    def function(fluid, t):
        outputs = []
        for index, call in enumerate(calls):
            layer, attrs = (call, {}) if isinstance(call, str) else call
            values = np.linspace(low, high, 12).reshape(3, 4).astype("float32") + t.uniform(-0.02, 0.02, 3, 4)
            outputs.append(getattr(fluid.layers, layer)(t.input("x%d_%s" % (index, layer), values), **attrs))
        return t.run(*_all_of(fluid, *outputs))

    _register(name, function)


_unary("relu_family", -4, 8, "relu", "relu6", "leaky_relu", ("leaky_relu", {"alpha": 0.3}), "thresholded_relu")
_unary("sigmoid_family", -5, 5, "sigmoid", "logsigmoid", "tanh", "stanh", "softsign")
_unary("smooth_rectifiers", -4, 4, "softplus", "elu", ("elu", {"alpha": 0.4}), "selu", "soft_relu")
_unary("gelu_and_swish", -3, 3, "gelu", ("gelu", {"approximate": True}), "swish", "erf")
_unary("hard_activations", -5, 5, "hard_sigmoid", "hard_swish", ("brelu", {"t_min": -1.0, "t_max": 2.0}))
_unary("shrinks", -2, 2, "softshrink", "hard_shrink", "tanh_shrink")
_unary("positive_domain", 0.3, 3, "log", "sqrt", "rsqrt", "reciprocal", ("pow", {"factor": 1.7}))
_unary("whole_line", -2, 2, "exp", "square", "abs", "sin", "cos", "atan", ("pow", {"factor": 3.0}))
_unary("inverse_trigonometry", -0.9, 0.9, "asin", "acos")


@case
def swish_beta(fluid, t):
    out = fluid.layers.swish(t.input("x", t.normal(3, 4)), beta=2.0)
    if fluid.__name__ == "paddle.fluid":  # whose layer never passes beta on to its op
        out.op._set_attr("beta", 2.0)
    return t.run(out)


@case
def rounding_and_sign(fluid, t):
    x = t.input("x", np.array([[-2.6, -1.4, -0.7, 0.0], [0.4, 1.2, 2.7, 3.0]], "float32"))
    layers = fluid.layers
    return t.run(layers.round(x), layers.floor(x), layers.ceil(x), layers.sign(x), grad=False)


@case
def softmax_axes(fluid, t):
    x = t.input("x", t.normal(2, 3, 4))
    last, middle = fluid.layers.softmax(x), fluid.layers.softmax(x, axis=1)
    return t.run(4 * last - 3 * middle, last, middle)


@case
def activations_stay_finite(fluid, t):
    x = t.input("x", np.array([[500, 501, 498], [-500, -499, -503]], "float32"))
    layers = fluid.layers
    return t.run(layers.softmax(x), layers.sigmoid(x), layers.tanh(x), layers.softplus(x), layers.logsigmoid(x))


@case
def log_softmax(fluid, t):
    x = t.input("x", t.normal(2, 3, 4))
    return t.run(*_all_of(fluid, fluid.layers.log_softmax(x), fluid.layers.log_softmax(x, axis=1)))


@case
def clip_and_clip_by_norm(fluid, t):
    x = t.input("x", t.normal(3, 4))
    layers = fluid.layers
    return t.run(layers.clip(x, -0.5, 0.8), layers.clip_by_norm(x, 1.0), layers.clip_by_norm(x, 100.0))


@case
def l2_normalize(fluid, t):
    x = t.input("x", t.normal(2, 3, 4))
    normalize = fluid.layers.l2_normalize
    return t.run(*_all_of(fluid, normalize(x, axis=1), normalize(x, axis=-1, epsilon=0.5)))


# Comparisons and logic


@case
def comparison_layers(fluid, t):
    x = t.input("x", t.ints(3, 3, 4))
    y = t.input("y", t.ints(3, 4), shape=[4])
    names = ["less_than", "less_equal", "greater_than", "greater_equal", "equal", "not_equal"]
    return t.run(*[getattr(fluid.layers, name)(x, y) for name in names], grad=False)


@case
def logical_layers(fluid, t):
    x = t.input("x", np.array([[True, True], [False, False]]))
    y = t.input("y", np.array([[True, False], [True, False]]))
    layers = fluid.layers
    outputs = layers.logical_and(x, y), layers.logical_or(x, y), layers.logical_xor(x, y), layers.logical_not(x)
    return t.run(*outputs, grad=False)

"""The rarer products, norms, losses and metrics, and activations at their kinks."""

import numpy as np
from probe import case


def _register(name, function):
    function.__name__ = name
    case(function)


def _layer(name, layer, *shapes, grad=True, **attrs):
    def function(fluid, t):
        inputs = [t.input("x%d" % index, t.normal(*shape), shape=list(shape)) for index, shape in enumerate(shapes)]
        return t.run(getattr(fluid.layers, layer)(*inputs, **attrs), grad=grad)

    _register(name, function)


_layer("addcmul", "addcmul", (3, 4), (3, 4), (4,), value=0.5)
_layer("addmm", "addmm", (1, 4), (3, 2), (2, 4), alpha=0.5, beta=2.0)
_layer("bilinear_tensor_product", "bilinear_tensor_product", (3, 4), (3, 2), size=5, act="tanh")
_layer("bmm", "bmm", (2, 3, 4), (2, 4, 5))
_layer("clamp", "clamp", (3, 4), min=-0.3)
_layer("cos_sim_with_one_row", "cos_sim", (3, 4), (1, 4), grad=False)
_layer("dist_0", "dist", (3, 4), (4,), p=0)
_layer("dist_2", "dist", (3, 1), (1, 4))
_layer("dist_3", "dist", (3, 4), (3, 4), p=3)
_layer("dist_largest", "dist", (3, 4), (3, 4), p=float("inf"))
_layer("dist_smallest", "dist", (3, 4), (3, 4), p=-float("inf"))
_layer("dot", "dot", (4,), (4,))
_layer("fsp_matrix", "fsp_matrix", (2, 3, 2, 4), (2, 5, 2, 4))
_layer("kron", "kron", (2, 3), (2, 2, 4))
_layer("logsumexp", "logsumexp", (2, 3, 4), dim=[0, 2], keepdim=True)
_layer("maxout", "maxout", (2, 6, 2, 3), groups=3)
_layer("maxout_channels_last", "maxout", (2, 2, 3, 6), groups=2, axis=-1)
_layer("mish", "mish", (4, 5), threshold=1.0, grad=False)
_layer("selu", "selu", (4, 5), scale=1.5, alpha=0.5)
_layer("stanh", "stanh", (4, 5), scale_a=1.5, scale_b=0.5)
_layer("trace", "trace", (3, 2, 4), offset=1, dim1=0, dim2=-1)


def _at_kinks(layer, **attrs):
    def function(fluid, t):
        x = t.input("x", np.array([[-3, -2, -1, -0.5, 0, 0.5, 1, 2, 3]], "float32"), lod=[[1]])
        return t.run(getattr(fluid.layers, layer)(x, **attrs))

    _register(layer + "_at_its_kinks", function)


_at_kinks("abs")
_at_kinks("brelu", t_min=-1.0, t_max=2.0)
_at_kinks("clip", min=-1.0, max=2.0)
_at_kinks("elu", alpha=0.5)
_at_kinks("hard_shrink", threshold=1.0)
_at_kinks("hard_sigmoid", slope=0.25)
_at_kinks("leaky_relu", alpha=0.25)
_at_kinks("logsigmoid")
_at_kinks("relu")
_at_kinks("relu6", threshold=2.0)
_at_kinks("softplus")
_at_kinks("softshrink", alpha=1.0)
_at_kinks("thresholded_relu", threshold=0.5)


@case
def log1p(fluid, t):
    return t.run(fluid.layers.log1p(t.input("x", t.uniform(-0.5, 2, 3, 4))))


@case
def allclose_and_elementwise_equal(fluid, t):
    x = t.input("x", np.array([1, 2, 100], "float32"))
    y = t.input("y", np.array([1, 2.05, 101], "float32"))
    close = [fluid.layers.allclose(x, y, rtol, atol) for rtol, atol in ((0.0, 0.1), (0.02, 0.0), (0.02, 0.02))]
    return t.run(fluid.layers.elementwise_equal(x, y), *close, grad=False)


@case
def sigmoid_focal_loss(fluid, t):
    x, label = t.input("x", t.normal(5, 3)), t.input("label", np.array([[0], [3], [-1], [1], [2]], "int32"))
    count = t.input("count", np.array([3], "int32"), shape=[1])
    return t.run(fluid.layers.sigmoid_focal_loss(x, label, count, gamma=1.5, alpha=0.3))


@case
def npair_loss(fluid, t):
    anchor, positive = (t.input(name, t.normal(5, 3), shape=[5, 3]) for name in ("anchor", "positive"))
    labels = t.input("labels", np.array([0, 1, 0, 2, 0], "float32"), shape=[5], grad=False)
    return t.run(fluid.layers.npair_loss(anchor, positive, labels, l2_reg=0.3))


@case
def teacher_student_sigmoid_loss(fluid, t):
    label = t.input("label", np.array([[-2], [-1], [0], [0.3], [1], [1.6]], "float32"), grad=False)
    return t.run(fluid.layers.teacher_student_sigmoid_loss(t.input("x", t.normal(6, 1)), label), grad=False)


@case
def center_loss(fluid, t):
    x, label = t.input("x", t.normal(5, 3)), t.input("label", np.array([[0], [3], [0], [1], [0]], "int64"))
    loss = fluid.layers.center_loss(x, label, 4, 0.3, fluid.ParamAttr("centers", trainable=False))
    fluid.backward.append_backward(fluid.layers.mean(loss))
    t.start()
    fluid.global_scope().find_var("centers").get_tensor().set(t.normal(4, 3), t.place)
    loss, slope = t.exe.run(feed=t.feed, fetch_list=[loss, "x@GRAD"])
    return dict(t.state(), loss=loss, slope=slope)


@case
def mean_iou(fluid, t):
    guess, label = (t.input(name, t.ints(4, 3, 7, dtype="int32")) for name in ("guess", "label"))
    return t.run(*fluid.layers.mean_iou(guess, label, 6), grad=False)

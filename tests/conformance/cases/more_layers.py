"""Sampled losses, warping, distributions, weight normalization and layers that users write themselves."""

import numpy as np
from probe import case


def _x(t, *size, name="x", **options):
    return t.input(name, t.normal(*size), **options)


def _nce(fluid, t, true_count=1, **options):
    label = t.input("label", t.ints(7, 5, true_count))
    return fluid.layers.nce(_x(t, 5, 4), label, 9, num_neg_samples=3, **options)


def _fix_the_noise(fluid):
    for op in fluid.default_main_program().global_block().ops:
        if op.type == "nce":
            op._set_attr("custom_neg_classes", [1, 7, 3])


@case
def nce_uniform(fluid, t):
    cost = _nce(fluid, t, 2, sample_weight=t.input("weight", t.uniform(0, 2, 5, 1), grad=False))
    _fix_the_noise(fluid)
    return t.run(cost)


@case
def nce_log_uniform(fluid, t):
    cost = _nce(fluid, t, sampler="log_uniform", bias_attr=False)
    _fix_the_noise(fluid)
    return t.run(cost)


@case
def nce_custom(fluid, t):
    cost = _nce(fluid, t, sampler="custom_dist", custom_dist=np.arange(1, 10) / 45)
    _fix_the_noise(fluid)
    for parameter in t.parameters():
        parameter.trainable = not parameter.stop_gradient
    return dict(t.run(cost), names=repr([(p.name, tuple(p.shape)) for p in t.parameters()]))


@case
def hsigmoid_full_tree(fluid, t):
    return t.run(fluid.layers.hsigmoid(_x(t, 12, 4), t.input("label", t.ints(8, 12, 1)), 8))


@case
def hsigmoid_custom_tree(fluid, t):
    table, code = t.input("table", t.ints(6, 5, 3)), t.input("code", t.ints(2, 5, 3))
    label = t.input("label", t.ints(6, 5, 1))
    return t.run(fluid.layers.hsigmoid(_x(t, 5, 4), label, 6, path_table=table, path_code=code, is_custom=True))


@case
def sampled_softmax_with_given_samples(fluid, t):
    samples = np.array([[2, 0, 2, 5], [4, 1, 3, 6], [0, 6, 5, 0]], "int64")
    given = t.input("samples", samples), t.input("chances", t.uniform(0.1, 1, 3, 4), grad=False)
    logits, label = _x(t, 3, 7), t.input("label", samples[:, :1])
    return t.run(fluid.layers.sampled_softmax_with_cross_entropy(logits, label, 3, 1, True, True, *given))


@case
def spatial_transformer(fluid, t):
    grid = fluid.layers.affine_grid(_x(t, 2, 2, 3, name="theta"), [2, 3, 4, 5])
    return t.run(fluid.layers.grid_sampler(_x(t, 2, 3, 4, 5), grid))


@case
def affine_grid_of_a_run_time_shape(fluid, t):
    shape = t.input("shape", np.array([2, 1, 3, 2], "int32"), shape=[4])
    return t.run(fluid.layers.affine_grid(_x(t, 2, 2, 3), shape))


def _deformable(fluid, t, modulated):
    x, offset = _x(t, 2, 4, 5, 6), _x(t, 2, 24, 3, 4, name="offset")
    mask = _x(t, 2, 12, 3, 4, name="mask") if modulated else None
    options = {"groups": 2, "deformable_groups": 2, "im2col_step": 1, "modulated": modulated}
    return t.run(fluid.layers.deformable_conv(x, offset, mask, 6, [3, 2], [2, 1], [1, 0], [1, 2], **options))


@case
def deformable_conv(fluid, t):
    return _deformable(fluid, t, True)


@case
def deformable_conv_unmodulated(fluid, t):
    return _deformable(fluid, t, False)


@case
def unfold(fluid, t):
    x = _x(t, 2, 3, 6, 7)
    return t.run(fluid.layers.unfold(x, [2, 3], [2, 1], [1, 0, 2, 1], [1, 2]), fluid.layers.unfold(x, 2, 1, [1, 0]))


@case
def space_to_depth(fluid, t):
    return t.run(fluid.layers.space_to_depth(_x(t, 2, 8, 4, 6), 2))


@case
def temporal_shift(fluid, t):
    return t.run(fluid.layers.temporal_shift(_x(t, 6, 10, 2, 2), 3, 0.35))


@case
def bicubic(fluid, t):
    x = _x(t, 2, 2, 4, 5)
    return t.run(*[fluid.layers.interpolate(x, [7, 3], resample="BICUBIC", align_corners=a) for a in (False, True)])


@case
def inplace_abn(fluid, t):
    return t.run(fluid.layers.inplace_abn(_x(t, 4, 3, 2, 2) * 1.0, "elu", act_alpha=0.5), grad=False)


@case
def cross(fluid, t):
    x, y = _x(t, 2, 3, 3), _x(t, 2, 3, 3, name="y")
    return t.run(fluid.layers.cross(x, y), fluid.layers.cross(x, y, -1))


@case
def diag_embed(fluid, t):
    x, embed = _x(t, 2, 3, 4), fluid.layers.diag_embed
    return t.run(embed(x), embed(x, 1, 3, 1), embed(x, -2, 1, 2), grad=False)


@case
def index_sample_and_t(fluid, t):
    x, index = _x(t, 3, 5), t.input("index", np.array([[4, 0], [1, 2], [3, 0]], "int32"))
    return t.run(fluid.layers.index_sample(x, index), fluid.layers.t(x))


@case
def spectral_norm(fluid, t):
    out = fluid.layers.spectral_norm(_x(t, 3, 4, 2, shape=[3, 4, 2]), 1, 2)
    for parameter in t.parameters():
        parameter.trainable = True  # so that both start from the same vectors
    return dict(t.run(out, grad=False), **t.state())


@case
def position_encoding(fluid, t):
    inputs = _x(t, 2, 5, 6), _x(t, 2, 3, 2, name="narrow", grad=False)
    return t.run(*[fluid.layers.add_position_encoding(x, 0.5, 2.0) for x in inputs])


def _values(t, *outputs):
    return {key: value for key, value in t.run(*outputs, grad=False).items() if ":" not in key}


@case
def distributions(fluid, t):
    layers, value = fluid.layers, _x(t, 2, 3, shape=[2, 3])
    normal, other = layers.Normal(t.normal(3), t.uniform(1, 2, 3)), layers.Normal(0.5, 2.0)
    even = layers.Uniform(t.uniform(-2, -0.2, 2, 3), t.uniform(0.2, 2, 3))
    first, second = layers.Categorical(value), layers.Categorical(t.normal(2, 3))
    joint = [(t.normal(3), np.diag(t.uniform(1, 2, 3))) for _ in range(2)]
    joint = [layers.MultivariateNormalDiag(*map(layers.assign, pair)) for pair in joint]
    return _values(
        t,
        *[each.entropy() for each in (normal, even, first, joint[0])],
        *[a.kl_divergence(b) for a, b in ((normal, other), (first, second), joint)],
        *[each.log_prob(value) for each in (normal, even)],
        *[layers.shape(each.sample([4, 2])) for each in (normal, other, even)],
    )


@case
def weight_norm(fluid, t):
    y = fluid.layers.conv2d(_x(t, 2, 3, 4, 4), 5, 2, param_attr=fluid.WeightNormParamAttr(dim=1))
    y = fluid.layers.fc(y, 4, param_attr=fluid.WeightNormParamAttr(name="whole"))
    return t.run(fluid.layers.fc(y, 3, param_attr=fluid.WeightNormParamAttr(dim=0)))


@case
def weight_norm_starts_as_its_initializer(fluid, t):
    attr = fluid.WeightNormParamAttr(1, "w", fluid.initializer.NumpyArrayInitializer(t.normal(3, 4)))
    fluid.layers.fc(_x(t, 2, 3), 4, param_attr=attr)
    t.exe.run(fluid.default_startup_program())
    return t.state()


@case
def a_layer_written_with_layer_helper(fluid, t):
    def mine(input, size, param_attr=None, bias_attr=None, act=None, name=None):
        helper = fluid.layer_helper.LayerHelper("mine", **locals())
        parts = []
        for x, attr in helper.iter_inputs_and_params():
            weight = helper.create_parameter(attr, [x.shape[1], size], helper.input_dtype())
            parts.append(helper.create_variable_for_type_inference(x.dtype))
            helper.append_op(type="mul", inputs={"X": x, "Y": weight}, outputs={"Out": parts[-1]})
        calls, _ = helper.create_or_get_global_variable("calls", dtype="float32", shape=[1], persistable=True)
        helper.set_variable_initializer(calls, fluid.initializer.Constant(3.0))
        helper.append_op(type="increment", inputs={"X": [calls]}, outputs={"Out": [calls]}, attrs={"step": 2.0})
        return helper.append_activation(helper.append_bias_op(fluid.layers.sums(parts)))

    out = mine([_x(t, 2, 3), _x(t, 2, 5, name="y")], 4, act="tanh")
    return dict(t.run(out), calls=t.value("calls"), name=out.name)


@case
def evaluators_add_up(fluid, t):
    guess, label = (fluid.data(name, [-1, 1], "int64", 1) for name in ("guess", "label"))
    evaluators = fluid.evaluator.EditDistance(guess, label), fluid.evaluator.ChunkEvaluator(guess, label, "IOB", 1)
    t.start()
    results = {"names": repr([state.name for each in evaluators for state in each.states])}
    for step in range(4):
        for each in evaluators if step % 2 == 0 else ():
            each.reset(t.exe)
        feed = {
            name: fluid.create_lod_tensor(t.ints(3, 21, 1), [[1, 2, 4] * 3], t.place) for name in ("guess", "label")
        }
        results["batch%d" % step] = np.concatenate(t.exe.run(feed=feed, fetch_list=evaluators[0].metrics))
        results["total%d" % step] = np.concatenate([score for each in evaluators for score in each.eval(t.exe)])
    return results


@case
def similarity_focus(fluid, t):
    x = _x(t, 2, 3, 4, 5)
    return t.run(*[fluid.layers.similarity_focus(x, axis, [2, 0][:axis]) for axis in (1, 2, 3)], grad=False)


@case
def selected_rows(fluid, t):
    layers = fluid.layers
    vectors = layers.embedding(t.input("ids", np.array([[5], [1], [5], [3]], "int64")), [7, 2], is_sparse=True)
    ((_, gradient),) = fluid.backward.append_backward(layers.reduce_sum(vectors * _x(t, 4, 2, grad=False)))
    rows = [layers.get_tensor_from_selected_rows(each) for each in (gradient, layers.merge_selected_rows(gradient))]
    t.start()
    return dict(zip(("each", "merged"), t.exe.run(feed=t.feed, fetch_list=rows)))


@case
def load(fluid, t):
    fluid.layers.create_parameter([2, 3], "float32", name="w")
    t.start()
    fluid.io.save_params(t.exe, t.tmp)
    out = fluid.layers.create_tensor("float32")
    if fluid.__name__ == "paddle.fluid":  # whose layer misspells a keyword, and so gives its op no output
        out.block.append_op(type="load", outputs={"Out": out}, attrs={"file_path": t.tmp + "/w"})
    else:
        fluid.layers.load(out, t.tmp + "/w")
    return {"loaded": t.exe.run(fetch_list=[out])[0]}

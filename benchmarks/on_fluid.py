"""Each job through the Fluid API: graphcore.fluid and paddle.fluid run this same file."""

import importlib
import os

import numpy as np
import workloads as w

fluid = importlib.import_module(os.environ["FLUID_MODULE"])
layers = fluid.layers
on_gpu = os.environ.get("DEVICE") == "cuda"
place = fluid.CUDAPlace(0) if on_gpu else fluid.CPUPlace()


def _on_device(given):
    tensor = given if isinstance(given, fluid.LoDTensor) else fluid.LoDTensor()
    tensor.set(np.array(given), place)
    return tensor


def _steps(feeds, fetch):
    if on_gpu:
        moved = ({name: _on_device(given) for name, given in feed.items()} for feed in feeds)
        feeds = list(moved) if isinstance(feeds, list) else moved
    exe, program = fluid.Executor(place), fluid.default_main_program()
    exe.run(fluid.default_startup_program())

    def step(feed):
        out = exe.run(program, feed=feed, fetch_list=fetch, return_numpy=False, use_program_cache=True)
        return np.array(out[0]) if on_gpu else list(map(np.array, out))[0]  # noqa: RUF015

    return step, feeds


def _sequence_feeds(labels=True, **size):
    for lengths, x, y in w.sequences(**size):
        arrays = {"x": x, "y": y} if labels else {"x": x}
        yield {k: fluid.create_lod_tensor(a, [lengths.tolist()], place) for k, a in arrays.items()}


def _crf(emission, tags):
    attr = fluid.ParamAttr(name="crfw", initializer=fluid.initializer.NumpyArrayInitializer(w.transition(tags)))
    return layers.reduce_sum(layers.linear_chain_crf(emission, fluid.data("y", [-1, 1], "int64", 1), attr))


def _decode(emission, tags):
    start = fluid.initializer.NumpyArrayInitializer(w.transition(tags))
    layers.create_parameter([tags + 2, tags], "float32", name="crfw", default_initializer=start)
    return layers.crf_decoding(emission, fluid.ParamAttr(name="crfw"))


def crf_train(**size):
    x = fluid.data("x", [-1, size["tags"]], "float32", 1)
    x.stop_gradient = False
    loss = _crf(x, size["tags"])
    fluid.backward.append_backward(loss)
    return _steps(_sequence_feeds(**size), [loss, "x@GRAD", "crfw@GRAD"])


def crf_decode(**size):
    path = _decode(fluid.data("x", [-1, size["tags"]], "float32", 1), size["tags"])
    return _steps(_sequence_feeds(labels=False, **size), [path])


def _classify(h, batches):
    loss = layers.mean(layers.softmax_with_cross_entropy(layers.fc(h, 10), fluid.data("y", [-1, 1], "int64")))
    fluid.optimizer.Adam(1e-3).minimize(loss)
    return _steps([{"x": x, "y": y} for x, y in batches], [loss])


def mlp_train(batch, width, depth):
    h = fluid.data("x", [-1, width])
    for _ in range(depth):
        h = layers.fc(h, width, act="tanh")
    return _classify(h, w.labelled(batch, width))


def conv_train(batch, side, width):
    h = fluid.data("x", [-1, 3, side, side])
    for scale in (1, 2, 4):
        h = layers.batch_norm(layers.conv2d(h, width * scale, 3, padding=1, bias_attr=False), act="relu")
        h = layers.pool2d(h, 2, "max", 2)
    return _classify(h, w.labelled(batch, 3, side, side))


def lambda_train(batch, channels, side, r, u):
    x = fluid.data("x", [-1, channels, side, side])
    x.stop_gradient = False
    y = layers.lambda_layer(x, channels, dim_k=16, n=None if r else side * side, r=r, num_heads=4, dim_u=u)
    loss = layers.mean(layers.square(y))
    grads = [grad for _, grad in fluid.backward.append_backward(loss)]
    return _steps([{"x": x} for x, _ in w.labelled(batch, channels, side, side)], [loss, "x@GRAD", *grads])


def _emissions(vocab, width, tags, **_):
    h = layers.embedding(fluid.data("x", [-1, 1], "int64", 1), [vocab, width], is_sparse=True)
    both = [
        layers.dynamic_lstm(layers.fc(h, 4 * width, bias_attr=False), 4 * width, use_peepholes=False, is_reverse=back)[
            0
        ]
        for back in (False, True)
    ]
    return layers.fc(layers.concat(both, axis=1), tags)


def tagger_train(**size):
    loss = _crf(_emissions(**size), size["tags"])
    fluid.optimizer.Adam(1e-3).minimize(loss)
    return _steps(_sequence_feeds(**size), [loss])


def tagger_infer(**size):
    return _steps(_sequence_feeds(labels=False, **size), [_decode(_emissions(**size), size["tags"])])

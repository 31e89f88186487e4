"""Less usual arguments of the sequence layers."""

import numpy as np
from probe import case


def _sequences(t, name, lengths, *row):
    return t.input(name, t.normal(sum(lengths), *row), lod=[lengths])


@case
def chunks_of_random_tags(fluid, t):
    outputs = []
    for scheme, tags in (("IOB", 2), ("IOE", 2), ("IOBES", 4), ("plain", 1)):
        pair = [t.input(scheme + side, t.ints(2 * tags + 1, 600, 1), lod=[[1, 2, 3, 4] * 60]) for side in "xy"]
        outputs += fluid.layers.chunk_eval(pair[0], pair[1], scheme, 2)
    return t.run(*outputs, grad=False)


@case
def auc_counters_slide(fluid, t):
    scores, label = fluid.data("scores", [-1, 1], "float32"), fluid.data("label", [-1, 1], "int64")
    overall, recent, counters = fluid.layers.auc(scores, label, num_thresholds=10, slide_steps=3)
    t.start()
    history = []
    for _ in range(5):
        feed = {"scores": t.ints(11, 20, 1).astype("float32") / 10, "label": t.ints(4, 20, 1) - 1}
        history.append(t.exe.run(feed=feed, fetch_list=[overall, recent]))
    return dict({counter.name: t.value(counter.name) for counter in counters}, history=np.array(history))


@case
def im2sequence_with_image_sizes(fluid, t):
    x, sizes = t.input("x", t.normal(2, 2, 4, 5)), t.input("sizes", np.array([[7, 9], [4, 13]], "float32"), grad=False)
    return t.run(fluid.layers.im2sequence(x, 2, [1, 2], [1, 0, 0, 1], sizes, [2, 3]), grad=False)


@case
def conv_window_that_starts_ahead(fluid, t):
    return t.run(fluid.layers.sequence_conv(_sequences(t, "x", [5, 3], 3), 2, filter_size=2, padding_start=1))


@case
def mask_of_a_matrix_with_maxlen_in_a_variable(fluid, t):
    length = t.input("length", t.ints(6, 3, 2, dtype="int32"))
    return t.run(fluid.layers.sequence_mask(length, fluid.layers.fill_constant([1], "int32", 4), "bool"), grad=False)


@case
def unpad_a_matrix(fluid, t):
    length = t.input("length", np.array([2, 0, 3], "int64"))
    return t.run(fluid.layers.sequence_unpad(t.input("x", t.normal(3, 4)), length))


@case
def ctc_with_an_empty_label(fluid, t):
    label = t.input("label", np.array([[1], [1], [2]], "int32"), lod=[[0, 3]])
    return t.run(fluid.layers.warpctc(_sequences(t, "x", [3, 9], 4), label))


@case
def metrics_keep_the_shapes_of_fetched_counts(fluid, t):
    accuracy, chunks, edits = fluid.metrics.Accuracy(), fluid.metrics.ChunkEvaluator(), fluid.metrics.EditDistance("")
    accuracy.update(np.array([0.5], "float32"), 4)
    chunks.update(np.array([5]), np.array([9]), np.array([3]))
    edits.update(np.array([[0], [2], [1]], "float32"), np.array([3]))
    results = {"accuracy": accuracy.eval(), "chunks": chunks.eval(), "edits": edits.eval()}
    return {name: np.array(result, "float64") for name, result in results.items()}

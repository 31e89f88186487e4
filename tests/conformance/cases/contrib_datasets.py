"""The Dataset API: the batches that files give, and training on them."""

import contextlib
import io
import os

import numpy as np
from probe import case

FILES = {
    "a": "2 1 0 3 0.5 0 -1.5e2 2 0 7 2 0 1e-7\n1 18446744073709551615 3 1 2 3 2 4 5 1 2.5\n1 0 3 .1 2. 3 2 4 5 1 0\n",
    "b": "3 8 9 9 3 0.30000001192092896 2 3 2 4 5 1 2.5 1 77\n1 9 3 1 2 3 2 4 5 2 1 3\n",
}


def _dataset(fluid, t, kind, command="cat"):
    slots = [fluid.data("ids", [-1, 1], "int64", 1), fluid.data("dense", [-1, 3])]
    slots += [fluid.data("pairs", [-1, 2, 1], "int64"), fluid.data("weights", [-1, 1], "float32", 1)]
    dataset = fluid.DatasetFactory().create_dataset(kind)
    for name, text in FILES.items():
        with open(os.path.join(t.tmp, name), "w") as file:
            file.write(text)
    dataset.set_use_var(slots)
    dataset.set_batch_size(2)
    dataset.set_pipe_command(command)
    dataset.set_filelist([os.path.join(t.tmp, name) for name in FILES])
    if kind == "InMemoryDataset":
        dataset.load_into_memory()
    return dataset, slots


def _batches(fluid, t, kind, drop_last, command="cat"):
    result = {}
    for step, (feed,) in enumerate(
        fluid.io.DataLoader.from_dataset(_dataset(fluid, t, kind, command)[0], [t.place], drop_last)
    ):
        result.update({"%d:%s" % (step, name): np.array(tensor) for name, tensor in feed.items()})
        result.update({"%d:%s:lod" % (step, name): repr(feed[name].lod()) for name in ("ids", "weights")})
    return result


@case(rtol=0, atol=0)
def queue_keeps_zeros_and_the_last_batch(fluid, t):
    return _batches(fluid, t, "QueueDataset", False)


@case(rtol=0, atol=0)
def memory_drops_zeros_of_sequences(fluid, t):
    return _batches(fluid, t, "InMemoryDataset", True)


@case(rtol=0, atol=0)
def pipe_command(fluid, t):
    return _batches(fluid, t, "QueueDataset", False, "sort | head -n 2")


@case
def train_from_dataset(fluid, t):
    dataset, (_, dense, _, weights) = _dataset(fluid, t, "QueueDataset")
    error = fluid.layers.fc(dense, 1, act="tanh") - fluid.layers.sequence_pool(weights, "sum")
    fluid.optimizer.SGD(0.1).minimize(fluid.layers.mean(fluid.layers.square(error)))
    t.start()
    t.exe._dump_debug_info = lambda **_: None  # or Fluid leaves a file in the working folder
    t.exe.train_from_dataset(fluid.default_main_program(), dataset)
    return t.state()


@case
def data_generator(fluid, t):
    class Padded(fluid.incubate.data_generator.MultiSlotDataGenerator):
        def generate_sample(self, line):
            return lambda: [None] + [list(range(n)) for n in (1, 3, 2)]

        def generate_batch(self, samples):
            width = max(map(len, samples))
            return lambda: ([("ids", ids + [9] * (width - len(ids))), ("x", [0.25, 1e-9])] for ids in samples)

    generator, written = Padded(), io.StringIO()
    generator.set_batch(2)
    with contextlib.redirect_stdout(written):
        generator.run_from_memory()
    return {"text": written.getvalue()}

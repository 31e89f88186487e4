"""Seeded inputs for the jobs of layers.py. Every size grows with the batch's `count`."""

import numpy as np

WIDTH, CLASSES = 64, 40


class Batch:
    """Declares and feeds inputs. Sequences are 10 to 40 steps long."""

    def __init__(self, fluid, count):
        self.fluid, self.count, self.rng = fluid, count, np.random.RandomState(0)
        self.lengths = self.rng.randint(10, 41, count)
        # A count of 4 gives 2 images of 6 by 6, and 512 gives 23 of 32 by 32.
        self.image_count, self.side = round(count**0.5), 2 * round(2 * count ** (1 / 3))
        self.exe, self.feed, self.sources = fluid.Executor(fluid.CPUPlace()), {}, []

    def input(self, array, lengths=None, gradient=False, shape=None):
        name, lod = "input%d" % len(self.feed), [] if lengths is None else [lengths.tolist()]
        shape = shape or [-1, *array.shape[1:]]
        variable = self.fluid.data(name, shape, str(array.dtype), lod_level=len(lod))
        self.feed[name] = self.fluid.LoDTensor()
        self.feed[name].set(array, self.fluid.CPUPlace())
        self.feed[name].set_recursive_sequence_lengths(lod)
        variable.stop_gradient = not gradient
        self.sources += [variable] * gradient
        return variable

    def floats(self, *shape, low=-1, high=1, gradient=True, fixed=False):
        return self.input(self.rng.uniform(low, high, shape).astype("float32"), None, gradient, fixed and shape)

    def like(self, variable, tensor):
        """An input with a result's declaration, and the shape and lengths that it had in a run."""
        array, lengths = np.array(tensor), tensor.recursive_sequence_lengths()
        array = self.rng.rand(*array.shape).astype(array.dtype)
        return self.input(array, np.array(lengths[0]) if lengths else None, shape=variable.shape)

    def dense(self, *row):
        return self.floats(self.count, *row, low=0)

    def images(self, channels=16, **options):
        return self.floats(self.image_count, channels, self.side, self.side, **options)

    def vectors(self, width=WIDTH, gradient=True):
        return self.input(self.rng.rand(self.lengths.sum(), width).astype("float32"), self.lengths, gradient)

    def tokens(self, high, shrink=1, dtype="int64"):
        lengths = self.lengths // shrink
        return self.input(self.rng.randint(0, high, (lengths.sum(), 1)).astype(dtype), lengths)

    def numbers(self, array, dtype="int64"):
        return self.input(array.astype(dtype))

    def integers(self, high, *row, low=0, dtype="int64"):
        return self.numbers(self.rng.randint(low, high, (self.count, *row)), dtype)

    def initialise(self):
        """Run the startup program, then give the parameters values that do not depend on the engine."""
        self.exe.run(self.fluid.default_startup_program())
        parameters = self.fluid.default_main_program().all_parameters()
        for parameter in parameters:
            weights = self.rng.uniform(-0.1, 0.1, parameter.shape).astype("float32")
            self.tensor(parameter).set(weights, self.fluid.CPUPlace())
        return parameters

    def tensor(self, variable):
        return self.fluid.global_scope().find_var(variable.name).get_tensor()

    def step(self, fetches):
        program, run, feed = self.fluid.default_main_program(), self.exe.run, self.feed
        return lambda: run(program, feed=feed, fetch_list=fetches, return_numpy=False, use_program_cache=True)

"""The programs that train a network and predict with it, and the loops that run them."""

import math
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

import graphcore.fluid as fluid
from graphcore.fluid import distributed, layers
from imaging.data import Array, Images
from imaging.network import MIXERS, scores

BATCH_SIZE = 64  # on each rank, under mpiexec
PEAK_RATE = 0.01
USUAL_STEPS = 1500
PLACE = fluid.CPUPlace()


class Epoch(NamedTuple):
    """How one pass over the data went. Accuracies are in percent."""

    loss: float
    training_accuracy: float
    test_accuracy: float


class Classifier:
    """A network for the classes and the image size of `data`, with a schedule that lasts `epochs`."""

    def __init__(self, block: str, data: Images, epochs: int | None, seed: int) -> None:
        self.data, self.seed = data, seed
        self.classes = np.unique(data.labels)
        ranks = distributed.world_size()
        self.batch_size = min(BATCH_SIZE, len(data) // ranks)
        batches = len(data) // (self.batch_size * ranks)
        self.epochs = epochs or min(max(math.ceil(USUAL_STEPS / batches), 10), 60)
        self.steps = self.epochs * batches
        # Batch norm learns the rest, so a sample is enough to bring the pixels near zero and to unit size.
        sample = data.pixels[:: 1 + data.pixels.size // 2**22].astype(float)
        self._mean, self._spread = float(sample.mean()), float(sample.std()) or 1.0

        self._training, startup = fluid.Program(), fluid.Program()
        startup.random_seed = seed + 1  # 0 would mean unseeded
        with fluid.program_guard(self._training, startup), fluid.unique_name.guard():
            images = fluid.data("images", [None, *data.pixels.shape[1:]])
            logits = scores(images, len(self.classes), MIXERS[block])
            self._guesses = layers.argmax(logits, axis=1)
            self._predicting = self._training.clone(for_test=True)
            targets = fluid.one_hot(fluid.data("targets", [None], "int64"), len(self.classes))
            losses = layers.softmax_with_cross_entropy(logits, layers.label_smooth(targets), soft_label=True)
            self._loss = layers.mean(losses)
            self._optimizer().minimize(self._loss)
        self._parallel = fluid.CompiledProgram(self._training).with_data_parallel(self._loss.name)
        self._executor, self._scope = fluid.Executor(PLACE), fluid.Scope()
        self._executor.run(startup, scope=self._scope)

    def _optimizer(self) -> fluid.optimizer.Optimizer:
        """The rate rises for a tenth of the steps, and then falls in a line to zero."""
        falling = layers.polynomial_decay(PEAK_RATE, self.steps, end_learning_rate=0)
        return fluid.optimizer.Adam(layers.linear_lr_warmup(falling, self.steps // 10, 0, 0.9 * PEAK_RATE))

    @property
    def weight_count(self) -> int:
        return sum(int(np.prod(weight.shape)) for weight in self._training.all_parameters() if weight.trainable)

    def _standardized(self, pixels: Array) -> Array:
        return (pixels.astype(np.float32) - self._mean) / self._spread

    def step(self, batch: Images) -> tuple[float, float]:
        """Learn from one batch. Returns its loss and its accuracy."""
        targets = np.searchsorted(self.classes, batch.labels)
        feed = {"images": self._standardized(batch.pixels), "targets": targets}
        loss, guesses = self._executor.run(self._parallel, feed, [self._loss, self._guesses], scope=self._scope)
        return loss.item(), 100 * np.mean(guesses == targets)

    def train(self, test: Images, mirror: bool = False) -> list[Epoch]:
        """Run the whole schedule. `test` is only scored: nothing is chosen by it."""
        history = []
        rank, ranks = distributed.rank(), distributed.world_size()
        random = np.random.default_rng([self.seed, rank])
        with tqdm(total=self.steps, unit="batch", disable=True if rank else None) as progress:
            for epoch in range(1, self.epochs + 1):
                results = []
                for batch in self.data.batches(self.batch_size, random, mirror, rank, ranks):
                    results.append(self.step(batch))
                    progress.update()
                loss, accuracy = np.mean(distributed.all_gather(results), axis=(0, 1))
                history.append(Epoch(loss, accuracy, self.accuracy(test)))
                progress.write("epoch {}: loss {:.3f}, train {:.2f}%, test {:.2f}%".format(epoch, *history[-1]))
        return history

    def predict(self, pixels: Array) -> Array:
        """Each image's label."""
        guesses = []
        for start in range(0, len(pixels), BATCH_SIZE):
            feed = {"images": self._standardized(pixels[start : start + BATCH_SIZE])}
            guesses += self._executor.run(self._predicting, feed, [self._guesses], scope=self._scope)
        return self.classes[np.concatenate(guesses)]

    def accuracy(self, images: Images) -> float:
        """Each rank scores a share."""
        share = images[distributed.rank() :: distributed.world_size()]
        right = int(np.sum(self.predict(share.pixels) == share.labels)) if len(share) else 0
        return 100 * sum(distributed.all_gather(right)) / len(images)

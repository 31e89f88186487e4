"""Features, a model and a CRF: the programs that train them and decode with them, and the loops that run those."""

import math
import sys
from collections.abc import Callable, Hashable, Mapping, Sequence, Set
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

import graphcore.fluid as fluid
from graphcore.errors import fail
from graphcore.fluid import distributed, layers
from graphcore.tagging.features.templates import TemplateFeatures
from graphcore.tagging.models import MODELS, VECTORS, Defaults, Inputs
from graphcore.tagging.schemes import find_scheme
from graphcore.tagging.sentences import Bags, Floats, Ids, Sentences, Tag, offsets
from graphcore.tagging.spans import Span, SpanFinder
from graphcore.tagging.states import States
from graphcore.tagging.text import Tokenizer

if TYPE_CHECKING:
    from graphcore.tagging.features.dicts import DictFeatures

MAX_TAGS = 2000  # the CRF's time grows with the square of this
DECODING_BATCH = 128  # sentences
UNLABELLED = -1
TRANSITIONS = "transitions"
PLACE = fluid.CPUPlace()

Features: TypeAlias = "TemplateFeatures | DictFeatures"
Paths = Sequence[Sequence[Tag | None]]
Array = NDArray[Any]
Head = Callable[[fluid.Variable], Sequence[fluid.Variable]]  # from the tags' scores to what is fetched


@dataclass(frozen=True)
class Training:
    """How to train. None leaves a choice to the model."""

    epochs: int | None = None
    learning_rate: float | None = None
    batch_size: int = 32  # sentences, for each rank under mpiexec
    dropout: float | None = None
    l1: float | None = None
    random_state: int | None = 0
    verbose: bool = False


class Pipeline:
    """Gives every token one of `tags`. With a chunking `scheme`, it gives only well-formed chunks."""

    def __init__(self, model: str, features: Features, tags: list[Tag], scheme: str | None, marks_ends: bool) -> None:
        self.model, self.features, self.tags, self.scheme = model, features, tags, scheme
        self.states = States(tags, scheme, marks_ends)
        self.settings, self._names = Training(), np.array(tags, object)
        self._executor, self._scope = fluid.Executor(PLACE), fluid.Scope()
        self._decoders: dict[Hashable, tuple[fluid.Program, Sequence[fluid.Variable]]] = {}

    @classmethod
    def untrained(cls, model: str, train: Sentences, paths: Paths) -> "Pipeline":
        """The first token tells whether the sentences bring their own features."""
        found = {tag for path in paths for tag in path if tag is not None}
        if not found:
            raise fail("there is no labelled token to learn from")
        if len(found) > MAX_TAGS:
            raise fail(f"there are {len(found)} different tags, and the limit is {MAX_TAGS}")
        if len(set(map(type, found))) > 1:
            raise fail("the tags must be all strings or all integers")
        tags, first = sorted(found), train.tokens[0]
        features: Features
        if isinstance(first, list | tuple | np.ndarray) and len(first) and isinstance(first[0], float | np.floating):
            raise train.error(0, "numbers need names: give each token as a dict, such as {'x': 0.5, 'y': 9.8}")
        if isinstance(first, str | tuple | np.ndarray):
            width = 1 if isinstance(first, str) else max(len(first), 1)
            features = TemplateFeatures.learn(MODELS[model].templates(width), train)
        elif isinstance(first, Mapping | list | Set):
            features = dict_features().learn(train)
        else:
            raise train.error(0, "a token is a word, a tuple of columns or a dict of features")
        scheme, tags = find_scheme(paths, tags)
        return cls(model, features, tags, scheme, MODELS[model].marks_ends and scheme == "IOB2")

    @cached_property
    def tokenizer(self) -> Tokenizer:
        if not isinstance(self.features, TemplateFeatures):
            raise fail("this tagger reads feature dicts, and text has only words: give it a list of tokens")
        if self.features.width > 1:
            raise fail(f"this tagger reads {self.features.width} columns, and text has only words: give it all columns")
        return Tokenizer(self.features.words, self.features.space_is_token)

    def train(self, train: Sentences, paths: Paths, settings: Training) -> None:
        """Start from new weights. A token whose tag is None may have any."""
        model, random = MODELS[self.model], np.random.default_rng(settings.random_state)
        given = {name: value for name in Defaults._fields if (value := getattr(settings, name)) is not None}
        rate, dropout, l1 = model.defaults._replace(**given)
        numbers: dict[Tag | None, int] = {None: UNLABELLED} | {tag: number for number, tag in enumerate(self.tags)}
        labels = np.array([numbers[tag] for path in paths for tag in path], np.int64)
        partial, bags, lengths = bool((labels == UNLABELLED).any()), self.features.encode(train), train.lengths
        labels = (labels if partial else self.states.of(labels))[:, None]
        size = settings.batch_size * distributed.world_size()
        batches = math.ceil(len(lengths) / size)
        epochs = settings.epochs or model.epochs(batches)

        program, startup = fluid.Program(), fluid.Program()
        # Drawn rather than copied, since Fluid takes a seed of 0 to mean "unseeded".
        program.random_seed = startup.random_seed = int(random.integers(1, 2**31))
        with fluid.program_guard(program, startup), fluid.unique_name.guard():
            cost = self._cost(self._scores(bags.values is not None), partial)
            # A rate that falls to nothing lets the last weights be used as they are, with no data spent on choosing.
            model.optimizer(layers.polynomial_decay(rate, epochs * batches, end_learning_rate=0.0)).minimize(cost)
        self._executor.run(startup, scope=(scope := fluid.Scope()))
        # The cost is a sum over sentences, so the sum of the ranks' gradients is that of the whole batch.
        summing = fluid.BuildStrategy(gradient_scale_strategy=fluid.BuildStrategy.GradientScaleStrategy.One)
        compiled = fluid.CompiledProgram(program, summing).with_data_parallel(cost.name)

        hiding = 1 - (1 - model.forgetting(bags.ids)) * (1 - dropout)
        quiet = not settings.verbose or distributed.rank() > 0
        pause = 0.1 if quiet or sys.stderr.isatty() else 5  # a log file keeps every update
        with tqdm(total=epochs * batches, desc="training", unit="batch", disable=quiet, mininterval=pause) as progress:
            for epoch in range(1, epochs + 1):
                shown = self.features.hide(bags, random.random(len(bags.ids)) < hiding) if np.any(hiding) else bags
                total = 0.0
                for batch in np.split(random.permutation(len(lengths)), range(size, len(lengths), size)):
                    share = _share(batch, lengths)
                    starts, stops = train.starts[share], train.starts[share + 1]
                    gold = _rows(labels, starts, stops)
                    if partial:
                        gold = (gold == self.states.tags) | (gold == UNLABELLED)
                    lod = offsets(stops - starts)
                    feed = _feed(_gathered(shown, starts, stops), lod) | {"gold": _nested(gold, lod)}
                    total += self._executor.run(compiled, feed, [cost], scope=scope)[0].item()
                    progress.update()
                loss = sum(distributed.all_gather(total)) / len(lengths)
                if not math.isfinite(loss):
                    raise fail(f"training diverged in epoch {epoch}: lower the learning rate")
                progress.set_postfix(epoch=epoch, loss=loss)
                # Once an epoch, so that a step touches only the features of its batch.
                _shrink(scope.var(VECTORS).get_tensor(), l1 * rate * (1 - epoch / epochs))
        self.settings = settings
        self.set_weights({name: np.array(scope.var(name).get_tensor()) for name in self._shapes()})

    def _scores(self, with_values: bool) -> fluid.Variable:
        ids = fluid.data("ids", [None], "int64", lod_level=2)
        values = fluid.data("values", [None, 1]) if with_values else None
        return MODELS[self.model].scores(Inputs(ids, values, self.features.count), len(self.states.names))

    def _cost(self, scores: fluid.Variable, partial: bool) -> fluid.Variable:
        # Every token's gradient reaches the transitions, which would make their steps too short.
        transitions = fluid.ParamAttr(TRANSITIONS, fluid.initializer.Constant(0.0), learning_rate=3.0)
        # Without constraints, nothing would tell a partly labelled tag's two states apart.
        allowed = self.states.allowed if self.states.marks_ends else None
        if partial:
            candidates = fluid.data("gold", [None, len(self.states.names)], "bool", lod_level=1)
            return layers.reduce_sum(
                layers.partial_label_crf(scores, candidates, transitions, allowed_transitions=allowed)
            )
        gold = fluid.data("gold", [None, 1], "int64", lod_level=1)
        return layers.reduce_sum(layers.linear_chain_crf(scores, gold, transitions, allowed_transitions=allowed))

    def best(self, sentences: Sentences) -> Ids:
        """The number of each token's tag on the most likely path."""
        (states,) = self._decode(sentences, "best", lambda scores: [self._best(scores)])
        return self.states.tags.take(states.ravel())

    def marginals(self, sentences: Sentences) -> Floats:
        """Each token's probability of each tag: [tokens, tags]."""
        return self.states.by_tag(*self._decode(sentences, "marginals", lambda scores: [self._marginals(scores)]))

    def best_with_probabilities(self, sentences: Sentences) -> tuple[Ids, Floats]:
        """`best`, and the marginal of each of its tags."""
        states, marginals = self._decode(
            sentences, "both", lambda scores: [self._best(scores), self._marginals(scores)]
        )
        best = self.states.tags.take(states.ravel())
        return best, self.states.by_tag(marginals)[np.arange(len(best)), best]

    def spans(self, sentences: Sentences) -> list[list[Span]]:
        """The chunks on each sentence's most likely path, counted in tokens and with no text."""
        best, scores = self._decode(sentences, "scores", lambda scores: [self._best(scores), scores])
        return self._span_finder.find(sentences, best.ravel(), scores)

    @cached_property
    def _span_finder(self) -> SpanFinder:
        return SpanFinder(self.states, self.weight(TRANSITIONS))

    def nbest(self, sentences: Sentences, k: int) -> tuple[Ids, Floats]:
        """The `k` best paths, [tokens, k], and their log probabilities, [sentences, k]."""

        def head(scores: fluid.Variable) -> Sequence[fluid.Variable]:
            return layers.crf_nbest(scores, TRANSITIONS, k, allowed_transitions=self.states.allowed)

        paths, log_probabilities = self._decode(sentences, k, head, max(DECODING_BATCH // k, 1))
        return self.states.tags[paths], log_probabilities

    def named(self, sentences: Sentences, numbers: Ids) -> list[list[Tag]]:
        """Each sentence's tags, from the number of each token's."""
        return sentences.split(self._names.take(numbers).tolist())

    def _best(self, scores: fluid.Variable) -> fluid.Variable:
        return layers.crf_decoding(scores, TRANSITIONS, allowed_transitions=self.states.allowed)

    def _marginals(self, scores: fluid.Variable) -> fluid.Variable:
        return layers.crf_marginals(scores, TRANSITIONS, allowed_transitions=self.states.allowed)

    def _decoder(self, name: Hashable, head: Head, with_values: bool) -> tuple[fluid.Program, Sequence[fluid.Variable]]:
        """A program that ends in `head`, and its results. It is built once, and then known by `name`."""
        if (name, with_values) not in self._decoders:
            with fluid.program_guard(program := fluid.Program(), fluid.Program()), fluid.unique_name.guard():
                scores = self._scores(with_values)
                layers.create_parameter([len(self.states.names) + 2, len(self.states.names)], "float32", TRANSITIONS)
                results = head(scores)
            self._decoders[name, with_values] = program.clone(for_test=True), results
        return self._decoders[name, with_values]

    def _decode(self, sentences: Sentences, name: Hashable, head: Head, size: int = DECODING_BATCH) -> list[Array]:
        bags = self.features.encode(sentences)
        program, results = self._decoder(name, head, bags.values is not None)
        parts = []
        for first in range(0, max(len(sentences.starts) - 1, 1), size):
            feed = _feed(bags, sentences.starts[first : first + size + 1])
            parts.append(self._executor.run(program, feed, results, scope=self._scope, return_numpy=False))
        return [np.concatenate([part.contents[0] for part in each]) for each in zip(*parts, strict=True)]

    def _shapes(self) -> dict[str, tuple[int, ...]]:
        program, _ = self._decoder("parameters", lambda scores: [], with_values=False)
        return {parameter.name: tuple(parameter.shape) for parameter in program.all_parameters()}

    def weight(self, name: str) -> Floats:
        return np.asarray(self._scope.var(name).get_tensor())

    def weights(self) -> dict[str, Floats]:
        return {name: self.weight(name) for name in self._shapes()}

    def set_weights(self, weights: Any) -> None:
        """Take the parameters, by name, from a dict or a NumPy archive."""
        for name, shape in self._shapes().items():
            self._scope.var(name).get_tensor().set(np.asarray(weights[name], np.float32).reshape(shape), PLACE)


def dict_features() -> type["DictFeatures"]:
    """That class loads Numba, which taggers of words need not wait for."""
    from graphcore.tagging.features.dicts import DictFeatures

    return DictFeatures


def _shrink(tensor: fluid.LoDTensor, amount: float) -> None:
    """The step that an L1 penalty takes: towards zero, and no further."""
    if amount:
        weights = np.asarray(tensor)
        tensor.set(weights - weights.clip(-amount, amount), PLACE)


def _share(batch: Ids, lengths: Ids) -> Ids:
    """This rank's sentences, which may be none. Dealing them by length gives each rank about as much work."""
    places = lengths[batch].argsort(kind="stable").argsort()
    return batch.compress(places % distributed.world_size() == distributed.rank())


def _rows(array: Array, starts: Ids, stops: Ids) -> Array:
    """Some slices of `array`, end to end."""
    slices = map(slice, starts.tolist(), stops.tolist())
    return np.concatenate([array[:0], *map(array.__getitem__, slices)])


def _gathered(bags: Bags, starts: Ids, stops: Ids) -> Bags:
    """The features of the tokens from each start to its stop."""
    firsts, lasts = bags.starts[starts], bags.starts[stops]
    sizes = _rows(bags.starts[1:], starts, stops) - _rows(bags.starts, starts, stops)
    values = None if bags.values is None else _rows(bags.values, firsts, lasts)
    return Bags(_rows(bags.ids, firsts, lasts), offsets(sizes), values)


def _feed(bags: Bags, sentence_starts: Ids) -> dict[str, Any]:
    """Some neighbouring sentences, with no padding. The last of `sentence_starts` is where they stop."""
    token_starts = bags.starts[sentence_starts[0] : sentence_starts[-1] + 1]
    features = slice(token_starts[0], token_starts[-1])
    feed: dict[str, Any] = {"ids": _nested(bags.ids[features], sentence_starts, token_starts)}
    if bags.values is not None:
        feed["values"] = bags.values[features, None]
    return feed


def _nested(rows: Array, *levels: Any) -> fluid.LoDTensor:
    """It is made from its parts, since `set` and `set_lod` would copy and check them."""
    return fluid.LoDTensor((rows, tuple(starts - starts[0] if starts[0] else starts for starts in levels)))

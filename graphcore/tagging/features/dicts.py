"""Features that the caller has worked out for each token, in python-crfsuite's formats."""

import itertools
import numbers
import reprlib
from collections.abc import Mapping, Sequence, Set
from typing import Any

import numpy as np
from numpy.typing import NDArray

from graphcore.tagging.features.signatures import LARGEST, MISSING, SignatureTable, sign
from graphcore.tagging.sentences import Bags, Floats, Ids, Sentences

MAX_DEPTH = 32  # of dicts within dicts
FEWEST_NUMBERS = 30  # that tell a key's spread
ROUNDING = 1e-6  # a spread within this share of the mean is float32's noise


class DictFeatures:
    """An id for each key that had a number in training, and for each key together with each string that it had."""

    width = 0  # it reads no columns

    def __init__(
        self, keys: Sequence[str], values: Sequence[str | float], centres: Sequence[tuple[int, float, bool]] = ()
    ) -> None:
        """Feature `i` is `keys[i]` with the string `values[i]`, or else with any number. That number is divided by
        `values[i]`, so that one learning rate suits a word's length as well as a flag.

        `centres` gives for some `i` what is first subtracted, and whether training had tokens where it was zero or
        absent. If so, a second feature says that it is not, and the two can express all that the plain number can."""
        self._keys, self._values, self._centres = keys, values, centres
        known = sign([{key: value} for key, value in zip(keys, values, strict=True)])
        if known is None or known.values is None:
            raise ValueError("a feature is neither a string nor a number")
        self._table, self.scales, self.count = SignatureTable(known.ids), known.values, len(keys)
        self._scaled = bool((self.scales != 1).any() or centres)
        self._shifts, self._seconds = np.zeros(len(keys), np.float32), np.full(len(keys), MISSING)
        for index, centre, has_gaps in centres:
            self._shifts[index] = centre
            if has_gaps:
                self._seconds[index], self.count = self.count, self.count + 1
        self._keeps_zero = (self._shifts != 0) & (self._seconds == MISSING)

    @classmethod
    def learn(cls, train: Sentences) -> "DictFeatures":
        tokens, (signatures, _, values) = _signed(train)
        if values is None or not values.any():
            raise train.error(0, "some token must have a feature")
        ordered = np.sort(signatures)
        different = ordered[np.append(True, ordered[1:] != ordered[:-1])]
        ranks = SignatureTable(different).find(signatures)
        firsts, largest = np.full(len(different), len(ranks)), np.zeros(len(different), np.float32)
        np.minimum.at(firsts, ranks, np.arange(len(ranks)))
        np.maximum.at(largest, ranks, np.abs(values))
        # Numbered as they first appear, the features are the same in every process, though their signatures are not.
        chosen = np.zeros(len(ranks), bool)
        chosen[firsts[largest > 0]] = True
        entries = itertools.compress(itertools.chain.from_iterable(map(dict.items, tokens)), chosen.tobytes())
        keys, examples = zip(*entries, strict=True)
        scales, centres, counts = (each[ranks[chosen]].tolist() for each in _units(ranks, values, largest))
        kept = [v if isinstance(v, str) else scale for v, scale in zip(examples, scales, strict=True)]
        return cls(keys, kept, [(i, centre, counts[i] < len(tokens)) for i, centre in enumerate(centres) if centre])

    def learned(self) -> dict[str, Any]:
        """The arguments that rebuild these features, in types that JSON has."""
        return {"keys": self._keys, "values": self._values, "centres": self._centres}

    @property
    def names(self) -> list[str]:
        """Each feature's name, as crfsuite writes it."""
        return [f"{k}:{v}" if isinstance(v, str) else k for k, v in zip(self._keys, self._values, strict=True)]

    def encode(self, sentences: Sentences) -> Bags:
        """Features that training never saw are left out, and so are most zeros."""
        _, (signatures, starts, values) = _signed(sentences)
        ids = self._table.find(signatures)
        zeros = (values == 0) & ~self._keeps_zero[ids] if self._centres else values == 0
        ids, starts, values = self.hide(Bags(ids, starts, values), (ids == MISSING) | zeros)
        if values is not None and self._scaled:
            with np.errstate(over="ignore"):
                values = ((values - self._shifts[ids]) / self.scales[ids]).clip(-LARGEST, LARGEST)
            if self.count > len(self._keys):
                at = np.flatnonzero((seconds := self._seconds[ids]) != MISSING)
                ids, values = np.insert(ids, at, seconds[at]), np.insert(values, at, 1)
                starts = starts + np.searchsorted(at, starts)
        return Bags(ids, starts, None if np.all(values == 1) else values)

    def hide(self, bags: Bags, hidden: NDArray[np.bool_]) -> Bags:
        """`bags`, as if training had never seen the `hidden` features."""
        shown = np.flatnonzero(~hidden)
        values = None if bags.values is None else bags.values[shown]
        return Bags(bags.ids[shown], np.searchsorted(shown, bags.starts), values)


def _units(ranks: Ids, values: Floats, largest: Floats) -> tuple[Floats, Floats, Ids]:
    """Each feature's scale, centre and count. Gradient descent learns next to nothing from numbers that vary little
    beside their size, as 9.8 +- 0.1 does, or beside a flag's 1. So each is measured in its spread, if that is known."""
    scales, centres = np.maximum(largest, 1), np.zeros_like(largest)
    if not ((values != 0) & (values != 1)).any():  # only strings and flags
        return scales, centres, np.zeros(len(largest), np.int64)
    ranks, values = ranks[values != 0], values[values != 0]
    counts = np.maximum(np.bincount(ranks, minlength=len(largest)), 1)
    means = np.bincount(ranks, values, len(largest)) / counts
    spreads = np.sqrt(np.bincount(ranks, (values - means[ranks]) ** 2, len(largest)) / counts)
    varies = (counts >= FEWEST_NUMBERS) & (spreads > np.maximum(ROUNDING * np.abs(means), np.finfo(np.float32).tiny))
    centres[varies] = np.where(np.abs(means) > spreads, means, 0)[varies]
    scales[varies] = np.hypot(spreads, means - centres)[varies]
    return scales, centres, counts


def _signed(sentences: Sentences) -> tuple[list[dict[str, Any]], Bags]:
    """The tokens as flat dicts, which most already are, and their entries' signatures."""
    all_dicts = all(issubclass(kind, dict) for kind in set(map(type, sentences.tokens)))
    if all_dicts and (bags := sign(sentences.tokens)):
        return sentences.tokens, bags
    flat: list[dict[str, str | float]] = [{} for _ in sentences.tokens]
    for index, token in enumerate(sentences.tokens):
        if type(token) is list and _are_different_names(token):
            flat[index] = dict.fromkeys(token, 1.0)
            continue
        if not isinstance(token, Mapping | list | Set):
            raise sentences.error(index, "this tagger reads a dict or a list of features for each token")
        try:
            _flatten(token, "", flat[index], 0)
        except ValueError as error:
            raise sentences.error(index, str(error)) from None
    bags = sign(flat)
    assert bags is not None
    return flat, bags


def _are_different_names(features: list[Any]) -> bool:
    """Most lists are, and then need no flattening. A name that is repeated counts each time."""
    return set(map(type, features)) == {str} and len(set(features)) == len(features)


def _flatten(features: Any, prefix: str, flat: dict[str, str | float], depth: int) -> None:
    """Add a dict or a list of features to `flat`, as plain strings and floats under keys such as `outer:inner`."""
    if depth > MAX_DEPTH:
        raise ValueError(f"features can be nested only {MAX_DEPTH} deep")
    # A set's order changes from one process to the next, and with it the ids and the rounding of their sums.
    ordered = sorted(features, key=str) if isinstance(features, Set) else features
    for key, value in features.items() if isinstance(features, Mapping) else zip(ordered, itertools.repeat(1.0)):
        if not isinstance(key, str):
            raise ValueError(f"a feature's name must be a string, not {reprlib.repr(key)}")
        name = f"{prefix}{key}"
        if isinstance(value, str):
            flat[name] = str.__str__(value)
        elif isinstance(value, float | numbers.Real | np.bool_):
            earlier, number = flat.get(name), np.asarray(value).item()
            total = number + earlier if isinstance(earlier, float) and abs(number) <= LARGEST else number
            if not abs(total) <= LARGEST:
                raise ValueError(f"the feature {name!r} must be a finite float32, not {reprlib.repr(value)}")
            flat[name] = float(total)
        elif isinstance(value, Mapping | list | tuple | Set):
            _flatten(value, name + ":", flat, depth + 1)
        else:
            raise ValueError(f"the feature {name!r} must be a string, number, list or dict, not {reprlib.repr(value)}")

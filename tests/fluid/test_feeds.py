"""What may be fed: lists, other dtypes that lose nothing, and any layout in memory."""

import numpy as np
from support.crf_checks import (
    assert_state_is,
    state,
)
from support.two_models import Dense


def test_python_lists_are_accepted():
    model = Dense()
    model.assert_step(features=model.features.tolist(), item_ids=model.ids.tolist())


def test_float64_and_int32_are_accepted():
    model = Dense()
    model.assert_step(features=model.features.astype("float64"), item_ids=model.ids.astype("int32"))


def test_strided_and_read_only_arrays_are_accepted():
    model = Dense()
    features = np.asfortranarray(np.repeat(model.features, 2, axis=1))[:, ::2]
    features.flags.writeable = False
    model.assert_step(features=features, item_ids=model.ids[::-1].copy()[::-1])


def test_unused_feed_is_harmless():
    Dense().assert_step(left_over=np.ones((2, 2), "float32"))


def test_fed_and_fetched_arrays_stay_the_callers_own():
    model = Dense()
    features = model.features.copy()
    fetched = model.step(fetch=["dense_w", "features"], features=features)
    kept = [array.copy() for array in fetched]
    model.step(features=features + 1)
    assert np.array_equal(features, model.features)
    assert all(np.array_equal(a, b) for a, b in zip(fetched, kept, strict=False))

    fetched = model.step(fetch=["dense_w", "features"], features=features)
    before = state()
    for array in fetched:
        if array.flags.writeable:
            array[...] = 99
    assert_state_is(before)
    assert np.array_equal(features, model.features)

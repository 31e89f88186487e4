"""A run or load that is refused changes no state, and the next step is right.

Its error is a deliberate one, of at most 1,000 characters, that names the variable, file or value at fault.
"""

import numpy as np
import pytest
from support import fresh, started
from support import sequences as lod
from support.crf_checks import (
    assert_clear,
    assert_refused,
    assert_state_is,
    raised,
    sample,
    state,
)
from support.two_models import Dense, Tagger

from graphcore import fluid
from graphcore.fluid import layers

LENGTHS = [6, 1, 9, 4]


@pytest.mark.parametrize("tag", [7031, -1])
def test_label_out_of_range(tag):
    model = Tagger()
    assert_refused(model, lambda: model.step(gold_tags=model.spoiled(model.gold, tag)), "gold_tags", tag)


def test_embedding_id_out_of_range():
    model = Tagger()
    assert_refused(model, lambda: model.step(word_ids=model.spoiled(model.words, 5077)), "word_ids", 5077)


def test_lod_that_does_not_add_up_to_the_rows():
    assert_clear(raised(lambda: lod(np.zeros((613, 2), "float32"), [400, 331])), 613, 731, 331)


def test_label_lod_differs_from_emission_lod():
    model = Tagger()
    gold = lod(model.gold, [2, 4, 3])
    assert_refused(model, lambda: model.step(gold_tags=gold), "gold_tags", "2, 4, 3", "2, 6, 9")


def test_fraction_for_an_integer_variable_is_refused():
    model = Dense()
    assert_refused(model, lambda: model.step(item_ids=np.array([[1.5], [2], [3]])), "item_ids", 1.5)


def test_feed_of_the_wrong_width():
    model = Dense()
    assert_refused(model, lambda: model.step(features=np.ones((3, 7), "float32")), "features")


def test_misspelt_feed_does_not_fall_back_on_the_last_batch():
    model = Dense()
    assert_refused(model, lambda: model.step(without="features", featuers=model.features), "features", "featuers")


def test_unknown_fetch_does_not_train():
    model = Tagger()
    assert_refused(model, lambda: model.step(fetch=["no_such_output"]), "no_such_output")


def test_startup_program_not_run():
    model = Tagger(start=False)
    error = raised(model.step)
    model.exe.run(fluid.default_startup_program())
    model.assert_step()
    assert_clear(error, *state())


def test_failed_step_leaves_moving_statistics_and_schedule_alone():
    x, y, _ = sample(15, LENGTHS, 4)
    rows = fluid.data("rows", [-1, 4], "float32", lod_level=1)
    gold = fluid.data("gold_tags", [-1, 1], "int64", lod_level=1)
    scores = layers.batch_norm(layers.fc(rows, 4))
    loss = layers.mean(layers.linear_chain_crf(scores, gold, param_attr=fluid.ParamAttr(name="chain_w")))
    fluid.optimizer.Adam(layers.exponential_decay(0.1, 1, 0.5)).minimize(loss)
    exe = started()

    def step(tags):
        return exe.run(feed={"rows": lod(x, LENGTHS), "gold_tags": lod(tags, LENGTHS)}, fetch_list=[loss])[0]

    step(y)
    before = state()
    raised(lambda: step(y + 50))
    assert_state_is(before)
    assert np.isfinite(step(y)).all()


def test_truncated_parameter_file(tmp_path):
    model = Tagger()
    fluid.io.save_params(model.exe, str(tmp_path))
    model.step()
    victim = tmp_path / "proj_w"
    victim.write_bytes(victim.read_bytes()[:-20])
    assert_refused(model, lambda: fluid.io.load_params(model.exe, str(tmp_path)), "proj_w")


def test_checkpoint_of_another_shape(tmp_path):
    with fresh():
        fluid.io.save_params(Tagger(tags=6).exe, str(tmp_path))
    model = Tagger()
    assert_refused(model, lambda: fluid.io.load_params(model.exe, str(tmp_path)), "proj_w", "chain_w")

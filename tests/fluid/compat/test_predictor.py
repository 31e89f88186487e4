"""The predictor, on models that PaddlePaddle 1.8.5 saved and on our own."""

from pathlib import Path

import numpy as np
import pytest
from saved_by_fluid import exchange
from support import PLACE, started

from graphcore import fluid
from graphcore.fluid import core

FIXTURES = Path(exchange.__file__).parent / "models"


def predictor(config):
    if isinstance(PLACE, fluid.CUDAPlace):
        config.enable_use_gpu(100)
    config.disable_glog_info()
    return core.create_paddle_predictor(config)


def expected(model):
    with np.load(FIXTURES / model / "expected.npz") as recorded:
        return recorded["prediction"]


def test_sequences_go_through_run():
    words = exchange.batch(fluid, exchange.tagger)["words"]
    given = core.PaddleTensor(np.array(words).ravel())
    given.lod, given.shape = words.lod(), [8, 1]
    (tags,) = predictor(core.AnalysisConfig(FIXTURES / "tagger" / "inference")).run([given])
    assert tags.data.int64_data() == expected("tagger").ravel().tolist()
    assert (tags.lod, tags.shape, tags.dtype) == (words.lod(), [8, 1], core.PaddleDType.INT64)
    assert not fluid.global_scope().find_var("crf")


def test_clones_have_handles_of_their_own():
    folder, images = FIXTURES / "resnet" / "inference", exchange.batch(fluid, exchange.resnet)["image"]
    first = predictor(core.AnalysisConfig(folder / "__model__", folder / "params"))
    shares = {first: slice(0, 1), first.clone(): slice(1, 4)}
    for each, rows in shares.items():
        each.get_input_tensor("image").copy_from_cpu(images[rows])
    for each, rows in shares.items():
        output = each.get_output_tensor(each.get_output_names()[0])
        each.zero_copy_run()
        np.testing.assert_allclose(output.copy_to_cpu(), expected("resnet")[rows], rtol=1e-4, atol=1e-6)


@pytest.fixture
def difference(tmp_path):
    out = fluid.data("a", [-1]) - fluid.data("b", [-1])
    fluid.io.save_inference_model(tmp_path, ["a", "b"], [out], started())
    return core.AnalysisConfig(tmp_path)


def test_inputs_match_by_order_or_by_name(difference):
    inputs = [core.PaddleTensor(np.float32([5]), "b"), core.PaddleTensor(np.float32([2]), "a")]
    assert predictor(difference).run(inputs)[0].as_ndarray().tolist() == [3]
    native = core.NativeConfig(model_dir=difference.model_dir(), specify_input_name=True)
    assert core.create_paddle_predictor(native).run(inputs)[0].data.float_data() == [-3]


def test_wrong_inputs_are_named(difference):
    run, good, bad = predictor(difference).run, core.PaddleTensor(np.float32([5])), core.PaddleTensor(np.float32([5]))
    with pytest.raises(core.EnforceNotMet, match=r"\['a', 'b'\]"):
        run([good])
    bad.shape = [2]
    with pytest.raises(core.EnforceNotMet, match="'b' has 1 elements"):
        run([good, bad])
    bad.shape, bad.lod = [1], [[0, 7]]
    with pytest.raises(core.EnforceNotMet, match=r"'b'.*add up to 7"):
        run([good, bad])
    with pytest.raises(NotImplementedError, match="tensorrt"):
        difference.enable_tensorrt_engine()

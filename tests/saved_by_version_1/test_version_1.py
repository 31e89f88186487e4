"""What version 1 saved opens whole, and gives the answers that it gave then."""

import lzma
from pathlib import Path

import numpy as np
import pytest
import version_1_programs as programs
from support import PLACE

from graphcore import fluid
from graphcore.tagging import Tagger, read_corpus

FILES = Path(__file__).parent / "files"


def assert_recorded(name, found):
    with np.load(FILES / "answers.npz") as recorded:
        assert found.shape == recorded[name].shape
        if found.dtype.kind == "f":
            np.testing.assert_allclose(found, recorded[name], rtol=1e-4, atol=1e-5)
        else:
            np.testing.assert_array_equal(found, recorded[name])


@pytest.mark.cpu_only
@pytest.mark.parametrize("kind", programs.CHECKPOINTS)
def test_training_resumes_with_the_same_moments_rate_and_dropout(kind):
    step, exe = programs.training(), fluid.Executor(PLACE)
    programs.CHECKPOINTS[kind][1](exe, str(FILES / kind))
    assert_recorded("losses", np.concatenate([step(exe) for _ in range(3)]))


@pytest.mark.parametrize("name", ["toolkit", *programs.QUIRKS])
def test_an_inference_model_keeps_its_answers(name):
    exe, feed = fluid.Executor(PLACE), programs.toolkit_feed() if name == "toolkit" else programs.quirk_feed()
    program, inputs, outputs = fluid.io.load_inference_model(FILES / name, exe, params_filename="params")
    assert inputs == list(feed)
    for index, found in enumerate(programs.answers(exe, program, feed, outputs)):
        assert_recorded(f"{name}.{index}", found)


@pytest.mark.parametrize("name", programs.QUIRKS)
def test_a_script_keeps_its_answers_once_told_whose_tensor_files_it_has(name, trained_by):
    exe, target = fluid.Executor(PLACE), programs.quirk(name)
    with pytest.raises(ValueError, match="FLAGS_weights_trained_by"):  # they are the same bytes as Fluid's
        fluid.io.load_params(exe, FILES / name, filename="params")
    trained_by("graphcore")
    fluid.io.load_params(exe, FILES / name, filename="params")
    assert_recorded(f"{name}.0", *programs.answers(exe, None, programs.quirk_feed(), [target]))


def test_pickles_are_known_to_be_ours():
    target = programs.quirk("swish")
    fluid.load(fluid.default_main_program(), FILES / "swish" / "run")
    assert_recorded("swish.0", *programs.answers(fluid.Executor(PLACE), None, programs.quirk_feed(), [target]))


@pytest.mark.cpu_only
@pytest.mark.parametrize("model", ["linear", "bilstm"])
def test_a_tagger_keeps_its_tags_and_confidences(model, tmp_path):
    (tmp_path / "tagger.npz").write_bytes(lzma.decompress((FILES / f"{model}.npz.xz").read_bytes()))
    tagger, (sentences, _) = Tagger.load(tmp_path / "tagger.npz"), read_corpus(FILES / "corpus.txt")
    tags, marginals = np.concatenate(tagger.predict(sentences)), np.concatenate(tagger.predict_marginals(sentences))
    assert_recorded(f"{model}.tags", tags)
    assert_recorded(f"{model}.confidences", np.array([each[tag] for tag, each in zip(tags, marginals, strict=True)]))

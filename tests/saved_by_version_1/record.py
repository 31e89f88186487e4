"""Wrote `files`, with commit 785a72b and its `examples` on PYTHONPATH. Running it with later code defeats the tests."""

import contextlib
import lzma
from pathlib import Path

import numpy as np
import version_1_programs as programs
from tagging.corpus import read_corpus
from tagging.tagger import Tagger

from graphcore import fluid

FILES = Path(__file__).parent / "files"


@contextlib.contextmanager
def fresh():
    with (
        fluid.program_guard(fluid.Program(), fluid.Program()),
        fluid.scope_guard(fluid.Scope()),
        fluid.unique_name.guard(),
    ):
        fluid.default_startup_program().random_seed = 3
        yield fluid.Executor()


def record_checkpoints():
    with fresh() as exe:
        step = programs.training()
        exe.run(fluid.default_startup_program())
        for _ in range(3):
            step(exe)
        for kind, (save, _) in programs.CHECKPOINTS.items():
            save(exe, str(FILES / kind))
        return {"losses": np.concatenate([step(exe) for _ in range(3)])}


def record_model(name, feed, targets, exe):
    fluid.io.save_inference_model(FILES / name, list(feed), targets, exe, params_filename="params")
    program, _, outputs = fluid.io.load_inference_model(FILES / name, exe, params_filename="params")
    return {f"{name}.{index}": each for index, each in enumerate(programs.answers(exe, program, feed, outputs))}


def record_tagger(model):
    corpus, path = read_corpus(FILES / "corpus.txt"), FILES / f"{model}.npz"
    tagger = Tagger.untrained(model, corpus)
    tagger.train(corpus, 20, seed=1)
    for tensor in map(tagger._tensor, tagger._decoding.all_parameters()):
        if (weights := np.array(tensor)).size > 30_000:  # an LSTM's matrices compress well if they repeat
            tensor.set(np.resize(weights.ravel()[:101], weights.shape))
    tagger.save(path)
    path.with_suffix(".npz.xz").write_bytes(lzma.compress(path.read_bytes()))
    path.unlink()
    tags, confidences = np.concatenate(tagger.tag(corpus)), np.concatenate(tagger.confidences(corpus))
    return {f"{model}.tags": tags, f"{model}.confidences": confidences}


def main():
    recorded = record_checkpoints()
    with fresh() as exe:
        targets, feed = programs.toolkit(), programs.toolkit_feed()
        fluid.optimizer.SGD(0.01).minimize(fluid.layers.mean(targets[0]))
        exe.run(fluid.default_startup_program())
        exe.run(feed=feed)
        recorded |= record_model("toolkit", feed, targets, exe)
    for name in programs.QUIRKS:
        with fresh() as exe:
            target = programs.quirk(name)
            exe.run(fluid.default_startup_program())
            recorded |= record_model(name, programs.quirk_feed(), [target], exe)
            if name == "swish":
                fluid.save(fluid.default_main_program(), FILES / name / "run")
    np.savez(FILES / "answers.npz", **recorded, **record_tagger("linear"), **record_tagger("bilstm"))


if __name__ == "__main__":
    main()

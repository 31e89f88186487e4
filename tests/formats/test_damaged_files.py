"""A damaged file loads as something valid, or is refused by name with nothing changed, in little memory."""

import os
import pickle
import random
import struct
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from support import started
from support.paddle_2 import recorded
from support.saving import CHECKPOINTS, FEED, Model

from graphcore import fluid
from graphcore.fluid import io
from graphcore.fluid.core import EnforceNotMet
from graphcore.formats.paddle import checksums, pickles
from graphcore.formats.paddle.schema import new_message, parse_message


@pytest.fixture
def in_little_memory():
    new_message("Tensor")  # imports protobuf
    tracemalloc.start()
    yield
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20 * 2**20


def corrupted(data, rng):
    position = rng.randrange(len(data))
    flipped = bytes([data[position] ^ 1 << rng.randrange(8)])
    patch = rng.choice([flipped, flipped, rng.randbytes(rng.randrange(5)), b"\xff" * 8, b"\xff\xff\xff\x7f", bytes(4)])
    return data[:position] + patch + data[position + rng.choice([len(patch)] * 3 + [0]) :]


def refusal(load, name):
    """The error's text, or None if there is no error."""
    try:
        load()
    except EnforceNotMet as error:
        assert name in str(error) and len(str(error)) < 1000
        return str(error)
    return None


@pytest.mark.parametrize(
    ("form", "file"),
    [("separate", "w"), ("combined", "all"), ("pickled", "model.pdparams"), ("pickled", "model.pdopt")],
)
def test_truncated_and_corrupted_checkpoints(tmp_path, form, file):
    model, (save, load), rng = Model(), CHECKPOINTS[form], random.Random(0)
    save(model, tmp_path)
    saved = model.state()
    model.train()
    data, before = (tmp_path / file).read_bytes(), model.state()
    for length in rng.sample(range(len(data) - 20 * (form == "pickled")), 40):  # a pickle is whole without its checksum
        (tmp_path / file).write_bytes(data[:length])
        assert refusal(lambda: load(model, tmp_path), repr(file))
    for _ in range(100):
        assert model.state() == before
        (tmp_path / file).write_bytes(corrupted(data, rng))
        if not refusal(lambda: load(model, tmp_path), ""):
            before = model.state()
            assert before == saved
    assert len(model.train()) == 1


def test_truncated_and_corrupted_models(tmp_path):
    model, rng, refused = Model(), random.Random(0), 0
    io.save_inference_model(tmp_path, ["x"], [model.out], model.exe)
    data = (tmp_path / "__model__").read_bytes()[checksums.PROGRAM_PREFIX_SIZE :]  # as Fluid writes it

    def load_and_run():
        program, _, targets = io.load_inference_model(tmp_path, model.exe)
        model.exe.run(program, FEED, targets)

    for length in rng.sample(range(len(data) - 10), 40):  # the last bytes only say which version wrote it
        (tmp_path / "__model__").write_bytes(data[:length])
        assert refusal(load_and_run, "'__model__'")
    for _ in range(300):
        (tmp_path / "__model__").write_bytes(corrupted(data, rng))
        refused += bool(refusal(load_and_run, ""))
    assert 150 < refused < 300


def test_a_flipped_bit_in_our_own_checkpoint_is_noticed(tmp_path):
    fluid.layers.create_parameter([4], "float32", name="w", default_initializer=fluid.initializer.Constant(1))
    io.save_params(exe := started(), tmp_path)
    saved = (tmp_path / "w").read_bytes()
    (tmp_path / "w").write_bytes(saved.replace(np.float32(1).tobytes(), np.float32(0.0625).tobytes(), 1))
    with pytest.raises(EnforceNotMet, match=r"'w'.*checksum"):
        io.load_params(exe, tmp_path)


def test_a_changed_program_is_noticed_unless_protobuf_wrote_it_again(tmp_path):
    model, file = Model(), tmp_path / "__model__"
    io.save_inference_model(tmp_path, ["x"], [model.out], model.exe)
    saved = file.read_bytes()
    file.write_bytes(saved.replace(b"elementwise_add", b"elementwise_sub"))
    with pytest.raises(EnforceNotMet, match=r"'__model__'.*checksum"):
        io.load_inference_model(tmp_path, model.exe)
    message = parse_message("Program", saved)
    assert message.version.version == 1_008_005
    next(op for op in message.blocks[0].ops if op.type == "elementwise_add").type = "elementwise_sub"
    file.write_bytes(message.SerializeToString())
    assert "elementwise_sub" in str(io.load_inference_model(tmp_path, model.exe)[0])


def test_pickles_without_a_checksum_fail_cleanly(tmp_path):
    rng, refused = random.Random(0), 0
    for _ in range(100):
        (tmp_path / "m.pdparams").write_bytes(corrupted(ARRAY, rng))
        refused += bool(refusal(lambda: fluid.load_program_state(tmp_path / "m"), "m.pdparams"))
    assert refused > 50


def test_state_dicts_of_paddle_2_give_their_arrays(tmp_path):
    schedule = {"last_epoch": 3, "last_lr": 0.1, "milestones": [10, 20]}
    states = {
        "m.pdparams": {"fc.weight": np.ones(2), "StructuredToParameterName@@": {"fc.weight": "linear_0.w_0"}},
        "m.pdopt": {"linear_0.w_0_moment1_0": np.zeros(()), "LR_Scheduler": schedule},
    }
    for file, state in states.items():
        (tmp_path / file).write_bytes(pickle.dumps(state, 4))
    loaded = {name: array.tolist() for name, array in fluid.load_program_state(tmp_path / "m").items()}
    assert loaded == {"fc.weight": [1, 1], "linear_0.w_0_moment1_0": 0}


def tensor_file(dims, lod=b"\0" * 8):
    described = new_message("Tensor", data_type=5, dims=dims).SerializeToString()
    return bytes(4) + lod + struct.pack("<Ii", 0, len(described)) + described + bytes(8)


class Remover:
    def __reduce__(self):
        return os.remove, ("m.pdparams",)


ARRAY = pickle.dumps({"w": np.zeros(2, "float32")}, 2)
TEXT = b"X" + struct.pack("<I", 10**5) + b"a" * 10**5
FALSE_CLAIMS = {
    "many elements": ("w", tensor_file([2**31, 2**10]), "bytes are due"),
    "overflowing shape": ("w", tensor_file([2**62, 0, 2**62]), "impossible shape"),
    "negative shape": ("w", tensor_file([-1, -2]), "impossible shape"),
    "many axes": ("w", tensor_file([1] * 33), "limit is 32"),
    "many levels": ("w", tensor_file([2], struct.pack("<Q", 2**60)), "limit is 32"),
    "many offsets": ("w", tensor_file([2], struct.pack("<QQ", 1, 2**40)), "bytes are due"),
    "offsets past the rows": ("w", tensor_file([2], struct.pack("<4Q", 1, 16, 0, 9)), "covers 9 rows"),
    "a call": ("m.pdparams", pickle.dumps({"w": Remover()}, 2), r"\.remove'"),
    "objects": ("m.pdparams", pickle.dumps({"w": np.array([None])}, 2), "unsupported type"),
    "no dict": ("m.pdparams", pickle.dumps([1], 2), "not a pickled dict"),
    "a set": ("m.pdparams", pickle.dumps({"w": {1}}, 4), "opcode EMPTY_SET"),
    "nested": ("m.pdparams", pickle.dumps({"model": {"w": np.zeros(2)}}, 4), "'model' is not an array"),
    "split arrays": (
        "m.pdparams",
        pickle.dumps({"w@@.0": np.zeros(2), "UnpackBigParamInfor@@": {"w": {"slices": ["w@@.0"]}}}, 2),
        "UnpackBigParamInfor@@.*protocol=4",
    ),
    "long bytes": ("m.pdparams", b"\x80\x04\x8e" + struct.pack("<Q", 2**40), "bytes are due"),
    "far memo": ("m.pdparams", b"\x80\x02Nr\xff\xff\xff\x7f.", "damaged"),
    "large array": ("m.pdparams", ARRAY.replace(b"K\x02\x85", b"J\xff\xff\xff\x7f\x85"), "do not fit"),
    "doubling key": ("m.pdparams", b"\x80\x02}N" + b"q\x00h\x00\x86" * 99 + b"Ns.", "damaged"),
    "deep tuple": ("m.pdparams", b"\x80\x02}N" + b"\x85" * 20_000 + b"Ns.", "damaged"),
    "one long key": ("m.pdparams", b"\x80\x02}T" + TEXT[1:] + b"q\x00Ns" + b"h\x00Ns" * 9, "more than its own size"),
    "copies": (
        "m.pdparams",
        b"\x80\x02c_codecs\nencode\nq\x00" + TEXT + b"U\x06latin1\x86q\x01" + b"h\x00h\x01R" * 10_000,
        "more than its own size",
    ),
}


@pytest.mark.parametrize(("file", "data", "cause"), FALSE_CLAIMS.values(), ids=FALSE_CLAIMS)
def test_false_claims_are_refused(tmp_path, monkeypatch, in_little_memory, file, data, cause):
    monkeypatch.chdir(tmp_path)
    (tmp_path / file).write_bytes(data)
    with pytest.raises(EnforceNotMet, match=f"'{file}'.*{cause}"):
        fluid.load_program_state("m" if file == "m.pdparams" else tmp_path)
    assert (tmp_path / file).exists()


def test_files_past_the_limits_are_refused(tmp_path, monkeypatch, in_little_memory):
    with (tmp_path / "__model__").open("wb") as stream:
        stream.truncate(64 * 2**20 + 1)
    with pytest.raises(EnforceNotMet, match="limit for a program"):
        io.load_inference_model(tmp_path, fluid.Executor())
    monkeypatch.setattr(pickles, "MAX_OPCODES", 10)
    (tmp_path / "m.pdparams").write_bytes(ARRAY)
    with pytest.raises(EnforceNotMet, match="limit of 10 pickle opcodes"):
        fluid.load_program_state(tmp_path / "m")


@pytest.mark.cpu_only
@pytest.mark.parametrize(
    ("model", "name", "cause"),
    [
        ("dynamic_rnn", "level", "the limit is 32"),
        ("P.split(x, 2, -1)", "num", "the limit is 2"),
        ("P.unstack(x, -1)", "num", "the limit is 4"),
        ("P.vision.ops.roi_align(image, boxes, counts, 2)", "sampling_ratio", "the limit is 1024"),
        ("P.vision.ops.roi_pool(image, boxes, counts, 2)", "pooled_width", "the limit is 1024"),
        ('F.interpolate(volume, scale_factor=2, data_format="NCDHW")', "scale", r"cannot be scaled by 1e\+38"),
    ],
)
def test_a_huge_attribute_is_refused_before_anything_is_built_for_it(model, name, cause):
    saved = Path(__file__).parents[1] / "saved_by_fluid" / "models" / model / "__model__"
    message = parse_message("Program", saved.read_bytes() if saved.exists() else recorded()[1][model][0])
    for attr in (attr for op in message.blocks[0].ops for attr in op.attrs if attr.name == name):
        attr.int, attr.floats[:] = 10**5, [1e38] * len(attr.floats)
    with pytest.raises(EnforceNotMet, match=cause):
        fluid.Program.parse_from_string(message.SerializeToString())


def test_a_pipe_is_not_waited_on(tmp_path):
    os.mkfifo(tmp_path / "__model__")
    with pytest.raises(EnforceNotMet, match="no such file"):
        io.load_inference_model(tmp_path, fluid.Executor())

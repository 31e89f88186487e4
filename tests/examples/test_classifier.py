import classify_images
import numpy as np
import pytest
from imaging import data
from imaging.classifier import Classifier
from imaging.data import DataError, Images, read_images, read_pair

pytestmark = pytest.mark.cpu_only  # the example names its own place

PIXELS = np.random.default_rng(0).integers(0, 256, (10, 3, 8, 6), dtype="uint8")
LABELS = np.arange(10) % 2


@pytest.fixture
def save(tmp_path):
    def save(name="data.npz", images=PIXELS, labels=LABELS, **others):
        np.savez_compressed(tmp_path / name, images=images, labels=labels, **others)
        return tmp_path / name

    return save


def run(*argv):
    classify_images.main([str(argument) for argument in argv])


@pytest.mark.parametrize(
    "arrays",
    [
        {},
        {"images": PIXELS.transpose(0, 2, 3, 1)},
        {"images": np.asfortranarray(PIXELS, ">f4")},
        {"labels": LABELS[:, None].astype("float32")},
        {"labels": LABELS.astype(bool), "notes": np.array([{}])},
    ],
)
def test_usual_ways_of_saving_read_alike(save, arrays):
    images = read_images(save(**arrays))
    np.testing.assert_array_equal(images.pixels, PIXELS)
    np.testing.assert_array_equal(images.labels, LABELS, strict=True)


def test_grey_images_need_no_channel_axis(save):
    assert read_images(save(images=PIXELS[:, 0])).format == "1x8x6 integers"


@pytest.mark.parametrize(
    ("arrays", "problem"),
    [
        ({"images": PIXELS.reshape(10, -1)}, r"not uint8\[10, 144\]"),
        ({"images": PIXELS[:0], "labels": LABELS[:0]}, "must be numbers"),
        ({"images": np.where(PIXELS > 9, PIXELS, np.nan)}, "NaN"),
        ({"labels": LABELS[1:]}, "each of 10 images"),
        ({"labels": np.eye(2)[LABELS]}, r"shape \[10, 2\]"),
        ({"labels": LABELS + 0.5}, "whole numbers"),
        ({"labels": LABELS.astype(str)}, "whole numbers"),
    ],
)
def test_wrong_arrays_are_named_with_their_file(save, arrays, problem):
    with pytest.raises(DataError, match=rf"data\.npz: .*{problem}"):
        read_images(save(**arrays))


def test_pickles_are_not_loaded(save, tmp_path):
    class Trap:
        def __reduce__(self):
            return (tmp_path / "sprung").touch, ()

    with pytest.raises(DataError, match="`labels` is not a plain array"):
        read_images(save(labels=np.array([Trap()] * 10)))
    assert not (tmp_path / "sprung").exists()


def test_a_damaged_file_is_refused_or_read_right(save):
    path = save()
    whole, rng = path.read_bytes(), np.random.default_rng(0)
    flipped = [whole[:at] + bytes([whole[at] ^ 0x55]) + whole[at + 1 :] for at in rng.permutation(len(whole))[:300]]
    for content in [b"", b"1,2,3\n", whole[:-30], *flipped]:
        path.write_bytes(content)
        try:
            np.testing.assert_array_equal(read_images(path).pixels, PIXELS)
        except DataError as error:
            assert str(error).startswith(f"{path}: ")


def test_missing_and_oversized_files(save, tmp_path, monkeypatch):
    with pytest.raises(SystemExit, match=r"absent\.npz: No such file"):
        run("--train", tmp_path / "absent.npz")
    np.savez(tmp_path / "other.npz", x=PIXELS, y=LABELS)
    with pytest.raises(DataError, match=r"named `images` and `labels`, but has \['x', 'y'\]"):
        read_images(tmp_path / "other.npz")
    monkeypatch.setattr(data, "MAX_BYTES", 1000)
    with pytest.raises(DataError, match="the limit is 1,000"):
        read_images(save())


@pytest.mark.parametrize(
    ("arrays", "problem"),
    [
        ({"images": PIXELS[:, :1]}, "1x8x6 integers, but"),
        ({"images": PIXELS / 255}, "3x8x6 floats, but"),
        ({"classes": ["dog", "cat"]}, "different `classes`"),
    ],
)
def test_the_two_files_must_be_alike(save, arrays, problem):
    with pytest.raises(DataError, match=problem):
        read_pair(save(classes=["cat", "dog"]), save("test.npz", **arrays))


def test_too_little_data_is_refused(save):
    with pytest.raises(SystemExit, match="only one class"):
        run("--train", save(labels=LABELS * 0))
    with pytest.raises(SystemExit, match="too few images"):
        run("--train", save(images=PIXELS[:4], labels=LABELS[:4]))


def test_a_fifth_of_each_class_is_held_out():
    train, test = Images(np.arange(100), np.repeat([7, 3], [80, 20])).hold_out()
    assert sorted([*train.pixels, *test.pixels]) == list(range(100))
    assert test.labels.tolist() == [3] * 4 + [7] * 16


@pytest.mark.parametrize("mirror", [False, True])
def test_batches_move_each_image_and_keep_its_label(mirror):
    pixels = np.zeros((200, 1, 8, 8))
    pixels[:, 0, 3, 1] = np.arange(1, 201)
    batches = list(Images(pixels, np.arange(1, 201)).batches(64, np.random.default_rng(0), mirror))
    moved, labels = np.concatenate([b.pixels for b in batches]), np.concatenate([b.labels for b in batches])
    assert moved.max((1, 2, 3)).tolist() == labels.tolist()
    assert len(set(labels)) == 192
    _, _, rows, columns = moved.nonzero()
    assert (set(rows), set(columns)) == ({2, 3, 4}, {0, 1, 2, 5, 6, 7} if mirror else {0, 1, 2})


def test_the_lambda_network_learns_digits_and_draws_its_curves(capsys, tmp_path):
    run("--epochs", 4, "--plot", tmp_path / "curves.svg")
    lines = capsys.readouterr().out.splitlines()
    assert lines[:2] == ["train: 1438 images of 1x8x8 floats, 10 classes", "held out: 359 images"]
    assert float(lines[-1].removeprefix("accuracy ")) > 85
    assert "training loss" in (tmp_path / "curves.svg").read_text()


def test_the_twin_learns_any_labels_and_ignores_the_test_images():
    train = data.digits()[:128]
    train = Images(train.pixels, train.labels * 1000 - 5)
    first, second = (Classifier("conv", train, 15, seed=1).train(test) for test in (train, train[:3]))
    assert [epoch.loss for epoch in first] == [epoch.loss for epoch in second]
    assert first[-1].test_accuracy > 50

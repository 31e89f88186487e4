"""`paddle.dataset`: parsers against Fluid's recorded samples, and downloads from a server on loopback."""

import functools
import hashlib
import http.server
import json
import os
import pickle
import socket
import threading
from pathlib import Path

import numpy as np
import pytest
import small_datasets
from small_datasets import idx, pixels, png, tar

from graphcore.paddle import dataset
from graphcore.paddle.dataset import common

pytestmark = pytest.mark.cpu_only


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    """An empty cache, and a mirror that refuses to connect, so that no test can reach the real addresses."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(common, "DATA_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "*")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("GRAPHCORE_DATASET_MIRROR", f"http://127.0.0.1:{closed.getsockname()[1]}")
        yield tmp_path / "cache"


@pytest.fixture
def served(tmp_path, monkeypatch):
    """A folder that the mirror serves, and its address."""
    (folder := tmp_path / "served").mkdir()
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.005]).start()
        monkeypatch.setenv("GRAPHCORE_DATASET_MIRROR", address := f"http://127.0.0.1:{server.server_port}/")
        yield folder, address
        server.shutdown()


def write(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
    return str(path)


def md5(data):
    return hashlib.md5(data).hexdigest()


@pytest.mark.parametrize("function", small_datasets.SURVEYS, ids=lambda function: function.__name__)
def test_samples_are_fluids_in_value_type_and_order(function, monkeypatch):
    recorded = json.loads(small_datasets.RECORD.read_text())[function.__name__]
    assert small_datasets.survey(function, dataset, monkeypatch.setattr) == recorded


def test_voc2012(tmp_path):
    """Fluid's reader fails on Python 3."""
    files = {"JPEGImages/a.jpg": png(pixels(2, 3, 3)), "SegmentationClass/a.png": png(pixels(2, 3))}
    files["ImageSets/Segmentation/val.txt"] = "a\r\n"
    path = write(tmp_path / "voc.tar", tar({f"VOCdevkit/VOC2012/{name}": data for name, data in files.items()}, "w"))
    ((image, classes),) = dataset.voc2012.reader_creator(path, "val")()
    assert np.array_equal(image, pixels(2, 3, 3)) and np.array_equal(classes, pixels(2, 3))


def test_ids_that_fluid_draws_anew_in_each_process_are_sorted(tmp_path, monkeypatch):
    labels = dataset.conll05.load_label_dict(write(tmp_path / "labels", b"B-V\nO\nI-A1\nB-A0\n"))
    assert list(labels) == ["B-A0", "I-A0", "B-A1", "I-A1", "B-V", "I-V", "O"]
    state = np.random.get_state()[1].copy()
    small_datasets.survey(small_datasets.movielens, dataset, monkeypatch.setattr)
    assert dataset.movielens.movie_categories() == {"Comedy": 0, "Drama": 1, "War": 2}
    assert np.array_equal(np.random.get_state()[1], state)


def test_the_books_first_program_finds_its_image_folder(monkeypatch):
    small_datasets.survey(small_datasets.uci_housing, dataset, monkeypatch.setattr)
    assert Path("image").is_dir()


def test_mnist_takes_any_count_and_refuses_mixed_up_files(tmp_path):
    images, labels = write(tmp_path / "i", idx(pixels(3, 2, 2))), write(tmp_path / "l", idx(pixels(3)))
    assert [label for _, label in dataset.mnist.reader_creator(images, labels, 2)()] == pixels(3).tolist()
    with pytest.raises(ValueError, match="not an IDX file of labels"):
        next(dataset.mnist.reader_creator(images, images, 2)())
    with pytest.raises(ValueError, match=r"3 images, but .* 4 labels"):
        next(dataset.mnist.reader_creator(images, write(tmp_path / "l", idx(pixels(4))), 2)())


def test_cifar_reads_python_2s_pickles_and_runs_no_code(tmp_path):
    python2 = (
        b"\x80\x02}(U\x04datacnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\nK\x00\x85U\x01b\x87R(K\x01K\x01K\x02"
        b"\x86cnumpy\ndtype\nU\x02u1K\x00K\x01\x87R(K\x03U\x01|NNNJ\xff\xff\xff\xffJ\xff\xff\xff\xffK\x00tb\x89"
        b"U\x02\x00\xfftbU\x06labels]K\x04au."
    )
    path = write(tmp_path / "c.tgz", tar({"good": python2, "bad": b"cos\nmkdir\n(Vmade\ntR."}))
    assert [(row.tolist(), label) for row, label in dataset.cifar.reader_creator(path, "good")()] == [([0, 1], 4)]
    with pytest.raises(pickle.UnpicklingError, match=r"os\.mkdir"):
        next(dataset.cifar.reader_creator(path, "bad")())
    assert not Path("made").exists()
    with pytest.raises(FileNotFoundError, match="'other'"):
        next(dataset.cifar.reader_creator(path, "other", cycle=True)())


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda: dataset.imikolov.train({}, 5, "SEQ"), "data_type must be"),
        (lambda: dataset.imikolov.train({}, -1), "cannot be -1"),
        (lambda: dataset.wmt16.reader_creator("", "", 9, 9, "fr"), "not 'fr'"),
        (lambda: dataset.image.center_crop(pixels(3, 9), 4), r"4 pixels does not fit .* \[3, 9\]"),
        (lambda: dataset.image.load_and_transform("none.jpg", 4, 4, False), "none.jpg is missing"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize("dumper, loader", [([], []), ([json.dump], [json.load])])
def test_split_files_are_shared_among_trainers(dumper, loader):
    common.split(lambda: range(7), 2, "part-%d", *dumper)
    readers = [common.cluster_files_reader("part-*", 2, trainer, *loader) for trainer in (0, 1)]
    assert [list(reader()) for reader in readers] == [[0, 1, 4, 5], [2, 3, 6]]


def test_a_file_is_downloaded_once(served, cache, monkeypatch):
    folder, address = served
    monkeypatch.delenv("GRAPHCORE_DATASET_MIRROR")
    write(folder / "a.txt", b"whole")
    assert common.download(address + "a.txt", "mine", md5(b"whole"), "b.txt") == str(cache / "mine" / "b.txt")
    (folder / "a.txt").unlink()
    assert Path(common.download(address + "a.txt", "mine", md5(b"whole"), "b.txt")).read_bytes() == b"whole"


def test_a_mirror_is_a_copy_of_the_cache_and_mends_a_cut_file(served, cache, monkeypatch):
    write(served[0] / "imdb" / "imdb%2FaclImdb_v1.tar.gz", b"whole")
    write(cache / "imdb" / "imdb%2FaclImdb_v1.tar.gz", b"who")
    monkeypatch.setattr(dataset.imdb, "MD5", md5(b"whole"))
    assert Path(dataset.imdb.fetch()).read_bytes() == b"whole"


@pytest.mark.parametrize("name, error", [("housing.data", RuntimeError), ("other", OSError)])
def test_a_failed_download_leaves_the_cache_as_it_was(served, cache, name, error):
    write(served[0] / "uci_housing" / name, b"<html>Sign in</html>")
    mine = write(cache / "uci_housing" / "housing.data", b"my own rows")
    with pytest.raises(error, match="the file in the cache has the wrong checksum"):
        dataset.uci_housing.train()
    assert os.listdir(cache / "uci_housing") == ["housing.data"] and Path(mine).read_bytes() == b"my own rows"


def test_offline_the_error_says_which_file_to_put_where(cache):
    with pytest.raises(OSError) as caught:
        dataset.mnist.test()
    name = "mnist/t10k-images-idx3-ubyte.gz"
    for fact in (f"{os.environ['GRAPHCORE_DATASET_MIRROR']}/{name}", str(cache / name), dataset.mnist.TEST_IMAGE_MD5):
        assert fact in str(caught.value)


def test_fetch_all_asks_for_the_files_of_every_data_set(monkeypatch):
    asked = set()
    monkeypatch.setattr(common, "download", lambda url, folder, *_: asked.add(folder) or os.devnull)
    common.fetch_all()
    assert len(asked) == len(dataset.__all__) - len(["common", "image"])

"""Made-up miniatures of Paddle's data sets, and a survey of what the readers make of them.

Run this file with Fluid 1.8.5's Python to record the survey in fluid_samples.json. It downloads nothing.
"""

import gzip
import hashlib
import io
import itertools
import json
import os
import pickle
import re
import struct
import tarfile
import tempfile
import zipfile
from pathlib import Path

import numpy as np

RECORD = Path(__file__).resolve().with_name("fluid_samples.json")


def tar(files, mode="w:gz"):
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode=mode) as archive:
        for name, data in files.items():
            data = data.encode() if isinstance(data, str) else data
            entry = tarfile.TarInfo(name)
            entry.size = len(data)
            archive.addfile(entry, io.BytesIO(data))
    return stream.getvalue()


def zipped(files):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return stream.getvalue()


def pixels(*shape):
    return np.random.RandomState(sum(shape)).randint(0, 256, shape).astype("uint8")


def png(array):
    """Lossless, so that every decoder gives the same pixels. Decoders go by the contents, not by a name's .jpg."""
    from PIL import Image

    stream = io.BytesIO()
    Image.fromarray(array).save(stream, "PNG")
    return stream.getvalue()


def matlab(**rows):
    from scipy.io import savemat

    stream = io.BytesIO()
    savemat(stream, {name: np.array([row], "uint8") for name, row in rows.items()})
    return stream.getvalue()


def idx(array):
    return gzip.compress(struct.pack(">%dI" % (1 + array.ndim), 0x800 + array.ndim, *array.shape) + array.tobytes())


def take(reader, count=None):
    return list(itertools.islice(reader(), count))


def mnist(module, put):
    for part, prefix, count in [("TRAIN", "train", 200), ("TEST", "t10k", 100)]:
        put(part + "_IMAGE_MD5", "mnist/%s-images-idx3-ubyte.gz" % prefix, idx(pixels(count, 2, 3)))
        put(part + "_LABEL_MD5", "mnist/%s-labels-idx1-ubyte.gz" % prefix, idx(pixels(count) % 10))
    return {"train": take(module.train())[::49], "test": take(module.test())[::33]}


def cifar(module, put):
    def batch(key, *labels):
        return pickle.dumps({b"data": pixels(len(labels), 6), key: list(labels), b"coarse_labels": [0]}, 2)

    ten = {"c/data_batch_2": batch(b"labels", 3), "c/test_batch": batch(b"labels", 9, 0), "c/batches.meta": ""}
    put("CIFAR10_MD5", "cifar/cifar-10-python.tar.gz", tar({**ten, "c/data_batch_1": batch(b"labels", 1, 2, 7)}))
    hundred = {"c/train": batch(b"fine_labels", 99, 4), "c/test": batch(b"fine_labels", 50)}
    put("CIFAR100_MD5", "cifar/cifar-100-python.tar.gz", tar(hundred))
    found = {name: take(getattr(module, name)()) for name in ["train10", "test10", "train100", "test100"]}
    return {**found, "cycle": take(module.test10(cycle=True), 5)}


def uci_housing(module, put):
    rows = [" " + "  ".join("%.2f" % (value / 7) for value in row) + "\n" for row in pixels(6, 14)]
    put("MD5", "uci_housing/housing.data", "".join(rows).encode())
    return {"train": take(module.train()), "test": take(module.test()), "predict": module.predict_reader()}


def imdb(module, put):
    reviews = {
        "aclImdb/train/neg/1_1.txt": "Dull, dull... it's DULL!<br /><br />Café noir\r\n",
        "aclImdb/train/pos/2_9.txt": "A good film;\ta GOOD cast.\n",
        "aclImdb/train/unsup/3_0.txt": "unlabelled " * 200,
        "aclImdb/test/pos/5_8.txt": "film " * 149 + "good",
        "aclImdb/test/neg/4_2.txt": "film, café",
        "aclImdb/train/pos/0_7.txt": "",
    }
    put("MD5", "imdb/imdb%2FaclImdb_v1.tar.gz", tar(reviews))
    ids = module.build_dict(re.compile("aclImdb/train/(pos|neg)"), 0)
    rest = [(words[-3:], label) for words, label in module.test(ids)()]
    return {"ids": ids, "common": module.word_dict(), "train": take(module.train(ids)), "test": rest}


def imikolov(module, put):
    texts = {"train": " the cat <unk> sat \n a \n\n the N cats sat on the <unk> \n", "valid": " on a mat \n"}
    files = {"./simple-examples/data/ptb.%s.txt" % part: text for part, text in texts.items()}
    put("MD5", "imikolov/imikolov%2Fsimple-examples.tgz", tar(files))
    ids, whole = module.build_dict(1), module.DataType.SEQ
    readers = [module.train(ids, 4), module.test(ids, 2), module.train(ids, 5, whole), module.train(ids, -1, whole)]
    return {"ids": ids, "samples": [take(reader) for reader in readers]}


def movielens(module, put):
    movies = "1::Night, The (La nuit) (1995)::Drama|War\n7::Café (1) NIGHT (2000)::Comedy\n3::Solo(1980)::War\n"
    ratings = "".join("%d::%d::%d::97830\n" % ([2, 5][n % 2], [1, 7, 3][n % 3], 1 + n % 5) for n in range(16))
    tables = {"movies": movies, "users": "5::F::1::10::48067\n2::M::56::16::70072\n", "ratings": ratings}
    files = {"ml-1m/%s.dat" % name: text.encode("latin1") for name, text in tables.items()}
    put("MD5", "movielens/movielens%2Fml-1m.zip", zipped(files))
    # Fluid numbers these in an order that changes with each process, so ids are compared by their names.
    kinds, words = (sorted(ids, key=ids.get) for ids in (module.movie_categories(), module.get_movie_title_dict()))

    def named(reader):
        return [[*row[:5], [kinds[n] for n in row[5]], [words[n] for n in row[6]], row[7]] for row in reader()]

    return {
        "samples": [named(module.train()), named(module.test()), named(module.test(rand_seed=3, test_ratio=0.4))],
        "largest": [module.max_movie_id(), module.max_user_id(), module.max_job_id()],
        "info": [str(module.movie_info()), str(module.user_info()), sorted(kinds), sorted(words)],
    }


def conll05(module, put):
    words = "Ann\nsaid\nthat\nhe\nleft\n\nNo\nverb\n\nGo\n\n"
    props = "- (A0*) *\nsay (V*) *\n- (C-A1* *\n- * (A0*)\nleave *) (V*)\n\n-\n-\n\ngo\t(V*)\n\n"
    columns = {"words": words, "props": props}
    path = "conll05st-release/test.wsj/{0}/test.wsj.{0}.gz"
    files = {path.format(kind): gzip.compress(text.encode()) for kind, text in columns.items()}
    put("DATA_MD5", "conll05st/conll05st-tests.tar.gz", tar(files))
    put("WORDDICT_MD5", "conll05st/conll05st%2FwordDict.txt", b"<unk>\nbos\neos\nsaid\nhe\nleft\nAnn\n")
    put("VERBDICT_MD5", "conll05st/conll05st%2FverbDict.txt", b"go\nleave\nsay\n")
    put("TRGDICT_MD5", "conll05st/conll05st%2FtargetDict.txt", b"B-V\nB-A0\nI-A0\nO\nI-C-A1\n")
    put("EMB_MD5", "conll05st/conll05st%2Femb", b"vectors")
    word_ids, verb_ids, label_ids = module.get_dict()
    labels = sorted(label_ids, key=label_ids.get)  # whose order of roles changes with each of Fluid's processes
    return {
        "ids": [word_ids, verb_ids, [label[0] for label in labels], sorted(labels)],
        "test": [(*sample[:-1], [labels[n] for n in sample[-1]]) for sample in module.test()()],
        "embedding": Path(module.get_embedding()).read_bytes(),
    }


PAIRS = "un chat\ta cat\nno tab\nun café  noir\ta black coffee\none\ttab\ttoo many\nchat\tcat a\r\n"


def wmt14(module, put):
    marks = "<s>\n<e>\n<unk>\n"
    long = "".join("%s\t%s\n" % ("un " * source, "a " * target) for source, target in [(78, 80), (79, 1), (1, 81)])
    files = {"w/src.dict": marks + "un\ncafé\nchat\n", "w/trg.dict": marks + "cat\na\nblack\n", "w/gen/gen": long}
    put("MD5_TRAIN", "wmt14/wmt14.tgz", tar({**files, "w/train/train": PAIRS, "w/test/test": "chat\tblack\n"}))
    return {
        "samples": [take(module.train(5)), take(module.test(30))],
        "lengths": [[len(ids) for ids in sample] for sample in module.gen(5)()],
        "ids": [module.get_dict(5), module.get_dict(30, reverse=False)],
    }


def wmt16(module, put):
    files = {"wmt16/train": PAIRS, "wmt16/test": "noir x\tcoffee\n", "wmt16/val": "chat\tblack cat\n"}
    put("DATA_MD5", "wmt16/wmt16.tar.gz", tar(files))
    put(None, "wmt16/de_4.dict", b"<s>\n<e>\n<unk>\nblack\n")
    readers = [module.train(6, 30), module.train(30, 6, "de"), module.test(30, 30), module.validation(6, 4)]
    samples = [take(reader) for reader in readers]
    return {"samples": samples, "ids": [module.get_dict("en", 6), module.get_dict("de", 4, reverse=True)]}


def sentiment(module, put):
    reviews = {"pos/cv1": "it's good -- good !\n", "neg/cv1": "bad , so_so ( 2/10 )\n\nbad", "neg/cv0": "it is ..."}
    files = {"movie_reviews/%s.txt" % name: text for name, text in {**reviews, "pos/cv0": "good , it is"}.items()}
    put("MD5", "corpora/movie_reviews.zip", zipped({**files, "movie_reviews/README": "not a review"}))
    return {"ids": module.get_word_dict(), "train": take(module.train), "test": take(module.test)}


def flowers(module, put):
    # With a short side of 256 nothing is resized, which OpenCV's releases round differently.
    files = {"jpg/image_%05d.jpg" % n: png(pixels(1, 256 + n, 3).repeat(256, 0)) for n in (3, 1, 4, 2)}
    put("DATA_MD5", "flowers/102flowers.tgz", tar(files))
    put("LABEL_MD5", "flowers/imagelabels.mat", matlab(labels=[77, 1, 102, 5]))
    put("SETID_MD5", "flowers/setid.mat", matlab(tstid=[1, 3], trnid=[2], valid=[4]))
    np.random.seed(1)
    readers = [module.train(use_xmap=False), module.test(), module.valid()]
    found = [[(image.shape, image[::20011], label) for image, label in reader()] for reader in readers]
    return {"samples": found, "cycle": take(module.train(lambda sample: sample[1], use_xmap=False, cycle=True), 5)}


def image(module, put):
    data, grey = png(pixels(4, 6, 3)), pixels(5, 3)
    path = put(None, "image/a.png", data)
    colour = module.load_image(path)
    listing = module.batch_images_from_tar(put(None, "image/a.tar", tar({"a": "1", "b": "2"})), "x", {"b": 7})
    np.random.seed(2)
    return {
        "loaded": [colour[0], module.load_image_bytes(png(grey), is_color=False), module.load_image(path + "?")],
        "resized": [module.resize_short(colour, 7).shape, module.resize_short(grey, 2).shape],
        "cropped": [module.center_crop(grey, 2, False), module.random_crop(colour, 2), module.left_right_flip(grey)],
        "transformed": [module.simple_transform(colour, 4, 2, True, mean=[1, 2, 3]) for _ in range(3)],
        "grey": module.simple_transform(grey, 3, 2, False, is_color=False, mean=[9]),
        "file": module.load_and_transform(path, 4, 1, False),
        "batches": [pickle.loads(Path(name).read_bytes()) for name in Path(listing).read_text().splitlines()],
    }


SURVEYS = [mnist, cifar, uci_housing, imdb, imikolov, movielens, conll05, wmt14, wmt16, sentiment, flowers, image]


def plain(value):
    """For JSON, but keeping every type apart."""
    if isinstance(value, np.ndarray):
        return "%s %s" % (value.dtype, value.tolist())
    if isinstance(value, dict):
        return {repr(key): plain(item) for key, item in value.items()}
    if isinstance(value, tuple):
        return {"tuple": plain(list(value))}
    return [plain(item) for item in value] if isinstance(value, list) else repr(value)


def survey(function, dataset, assign=setattr):
    """Puts each miniature in the cache, and has the module expect its checksum."""
    module = getattr(dataset, function.__name__)

    def put(checksum, name, data):
        path = Path(dataset.common.DATA_HOME, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
        if checksum:
            assign(module, checksum, hashlib.md5(data).hexdigest())
        return str(path)

    return plain(function(module, put))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as home:
        os.environ["HOME"] = home
        os.chdir(home)
        import nltk
        import paddle

        paddle.dataset.common.requests = nltk.download = None  # so that a mistake cannot start a download
        lines = ['"%s": %s' % (each.__name__, json.dumps(survey(each, paddle.dataset))) for each in SURVEYS]
    RECORD.write_text("{\n%s\n}\n" % ",\n".join(lines))

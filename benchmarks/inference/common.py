"""What the scripts here share. It also runs on Python 3.7, under Fluid 1.8.5."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

HERE = Path(__file__).resolve().parent
PEERS = Path(os.environ.get("PEERS") or Path.home() / ".cache" / "graphcore-peers")
MODELS = PEERS / "models"
THREADS = int(os.environ.get("THREADS", 2))
TOLERANCE = 1e-3  # of the largest magnitude in an output
ORACLES = {"slanet_plus": "onnxruntime"}  # Paddle 3.0 beta exported it, and Paddle 2.6 fails on it

# A seven-segment display: each segment's top, left, height and width, and those that each digit lights.
_SEGMENTS = {"a": (0, 0, 3, 14), "b": (0, 11, 14, 3), "c": (12, 11, 14, 3), "d": (23, 0, 3, 14)}
_SEGMENTS.update(e=(12, 0, 14, 3), f=(0, 0, 14, 3), g=(11, 0, 3, 14))
_DIGITS = ["abcdef", "bc", "abdeg", "abcdg", "bcfg", "acdfg", "acdefg", "abc", "abcdefg", "abcdfg"]


def about(folder):
    """A model's description: its Paddle `era` (1 or 2), `weights`, `source`, and the inputs of each of its `cases`."""
    return json.loads((folder / "about.json").read_text())


def describe(folder, era, weights, source, cases):
    (folder / "about.json").write_text(json.dumps({"era": era, "weights": weights, "source": source, "cases": cases}))


def folders(patterns=()):
    found = sorted(path.parent for path in MODELS.glob("*/about.json"))
    if not found:
        sys.exit(f"there are no models in {MODELS}; run setup.sh")
    return [folder for folder in found if not patterns or any(pattern in folder.name for pattern in patterns)]


def files(folder):
    """The program's file, and the parameters' file, which is None if each has its own."""
    if (folder / "model.pdmodel").exists():
        return folder / "model.pdmodel", folder / "model.pdiparams"
    return folder / "__model__", folder / "__params__" if (folder / "__params__").exists() else None


def make_inputs(case):
    """{name: (array, LoD offsets or None)}, from {name: "KIND SHAPE [ARGUMENTS]"}. The kinds are:

    image 1x3x224x224    light, with coloured strokes
    page 1x3x48x192      light, with lines of digits, so that OCR models find something
    normal 1x32x64       standard normal
    ids 1x32 1000        int64 below 1000
    words 9,4 1000       sequences of 9 and 4 such ids, as a column with a LoD; flat-words gives a vector
    float32 1x2 320,320  those values; so too int32 and int64
    """
    random, made = np.random.RandomState(0), {}
    for name in sorted(case):
        kind, size, *rest = case[name].split()
        shape, lod = [int(n) for n in size.replace(",", "x").split("x")], None
        if kind == "image":
            array = 0.9 + 0.1 * random.standard_normal(shape)
            for _ in range(shape[-2] * shape[-1] // 200):
                top, left = random.randint(shape[-2]), random.randint(shape[-1])
                height, width = random.permutation([2, random.randint(4, 20)])
                array[..., top : top + height, left : left + width] = random.uniform(-1, 0, (*shape[:-2], 1, 1))
            array = array.astype("float32")
        elif kind == "page":
            array = (0.9 + 0.02 * random.standard_normal(shape)).astype("float32")
            for picture in array:
                for top in range(11, shape[-2] - 30, 72):
                    for left in range(12, random.randint(shape[-1] // 2, shape[-1] - 20), 21):
                        for y, x, height, width in map(_SEGMENTS.get, _DIGITS[random.randint(10)]):
                            picture[:, top + y : top + y + height, left + x : left + x + width] = -0.9
        elif kind == "normal":
            array = random.standard_normal(shape).astype("float32")
        elif kind == "ids":
            array = random.randint(0, int(rest[0]), shape).astype("int64")
        elif kind in ("words", "flat-words"):
            array = random.randint(0, int(rest[0]), (sum(shape), 1) if kind == "words" else sum(shape)).astype("int64")
            lod = [0, *np.cumsum(shape).tolist()]
        else:
            array = np.resize(np.array(rest[0].split(","), float), shape).astype(kind)
        made[name] = array, lod
    return made


def run_worker(engine, folder, *options, timeout=600, env=()):
    """Run a model in a process of its own. Gives its report, with "outputs" for each case or else "error"."""
    if engine.startswith("graphcore"):
        command = [os.environ.get("GRAPHCORE_PYTHON", sys.executable), "-m", "graphcore", "run"]
    else:
        command = [str(PEERS / ("fluid" if engine.startswith("fluid") else "inference") / "bin" / "python")]
    threads = dict.fromkeys(["GRAPHCORE_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS"], str(THREADS))
    with tempfile.TemporaryDirectory() as scratch:
        command += [str(HERE / "worker.py"), engine, str(folder), scratch, *options]
        env = {**os.environ, **threads, **dict(env), "LAUNCHED_AT": repr(time.time())}
        try:
            done = subprocess.run(command, env=env, capture_output=True, text=True, errors="replace", timeout=timeout)
        except subprocess.TimeoutExpired:
            return {"error": f"no result in {timeout} s"}
        if not Path(scratch, "report.json").exists():
            return {"error": f"exit status {done.returncode}: " + " ".join(done.stderr.split())[-200:]}
        report = json.loads(Path(scratch, "report.json").read_text())
        saved = [np.load(path) for path in sorted(Path(scratch).glob("*.npz"))]
        return {**report, "outputs": [[case[f"arr_{i}"] for i in range(len(case.files))] for case in saved]}


def expected(folder):
    """Native Paddle's outputs for each case, without graph passes. They are computed once."""
    paths = [folder / f"expected-{index}.npz" for index in range(len(about(folder)["cases"]))]
    if not all(path.exists() for path in paths):
        report = run_worker(ORACLES.get(folder.name, "fluid" if about(folder)["era"] == 1 else "paddle-plain"), folder)
        if "error" in report:
            raise RuntimeError(f"native Paddle cannot run {folder.name}: {report['error']}")
        for path, outputs in zip(paths, report["outputs"]):
            np.savez(path, *outputs)
    return [[case[f"arr_{i}"] for i in range(len(case.files))] for case in map(np.load, paths)]


def detection_error(got, want):
    """Rows of class, score and box come in any order, and near ties may change which 3% of them are kept."""
    gaps = (np.abs(got[:, None] - want) / np.maximum(np.abs(want).max(0), 1e-6)).max(2)
    return np.sort(gaps.min(0))[-1 - int(0.03 * len(want))]


def compare(outputs, wanted, strict=True):
    """(whether they agree, a few words). Unless `strict`, axes of size 1 and the width of a dtype do not count."""
    if len(outputs) != len(wanted):
        return False, f"{len(outputs)} outputs for {len(wanted)}"
    worst = 0.0
    for got, want in zip(outputs, wanted):
        if not strict:
            got, want = got.squeeze(), want.squeeze()
        if got.shape != want.shape or (strict and got.dtype != want.dtype):
            return False, f"{got.dtype}{list(got.shape)} for {want.dtype}{list(want.shape)}"
        if want.size and want.shape[1:] == (6,):
            worst = max(worst, np.nan_to_num(detection_error(got, want), nan=np.inf))
        elif want.size and want.dtype.kind == "f":
            worst = max(worst, np.nan_to_num(np.abs(got - want).max() / max(np.abs(want).max(), 1e-6), nan=np.inf))
        elif (got != want).mean() > TOLERANCE if want.size else False:  # a label map may differ at a near tie
            return False, f"{(got != want).sum()} of {want.size} integers differ"
    return bool(worst <= TOLERANCE), f"error {worst:.0e}"

"""Fuzzes one of the readers of model files, guided by coverage and seeded with the files in tests/.

    pip install atheris
    python tools/fuzz.py programs|tensors|pickles WORK_FOLDER [--seconds 60]

A reader may accept a file, or refuse it with a short ProgramError. Anything else is a finding, and so is a load that
takes long or much memory. The first input of each kind is kept in WORK_FOLDER/findings, and a later run with the same
folder carries on from its corpus.
"""

import argparse
import gc
import hashlib
import io
import math
import pickle
import random
import resource
import signal
import sys
import traceback
import warnings
from pathlib import Path

import atheris
import numpy as np

with atheris.instrument_imports(include=["graphcore"], enable_loader_override=False):
    from graphcore.errors import ProgramError
    from graphcore.formats.paddle.pickles import read_arrays
    from graphcore.formats.paddle.program_reader import read_program
    from graphcore.formats.paddle.schema import parse_message
    from graphcore.formats.paddle.tensors import read_tensor
    from graphcore.formats.paddle.upgrades.stated import UPGRADES
    from graphcore.formats.source import Damaged, reading_from
    from graphcore.optypes.registry import OP_TYPES

TESTS = Path(__file__).parents[1] / "tests"
MAX_SECONDS, MAX_GROWTH_KB, MAX_MESSAGE, MAX_INPUT = 2, 100_000, 2000, 16_000
BOILERPLATE = {"op_callstack", "op_device", "op_namescope", "op_role_var", "use_cudnn", "use_mkldnn", "with_quant_attr"}
INTEGERS = [-(2**31), -2, -1, 0, 1, 2, 3, 5, 33, 1000, 10**5, 10**7, 2**31 - 1, 2**40, 2**63 - 1]
FLOATS = [0.0, -1.0, 0.5, 1e-30, 1e9, 1e38, math.inf, math.nan]


def saved(*patterns):
    return [path.read_bytes() for each in patterns for path in sorted(TESTS.glob(f"saved_by_*/**/{each}"))]


def programs():
    """Written anew, which drops the checksum that would refuse every mutation, and without the boilerplate."""
    sys.path.append(str(TESTS))
    from support.paddle_2 import recorded

    for data in [*saved("__model__", "*.pdmodel"), *(program for program, *_ in recorded()[1].values())]:
        message = parse_message("Program", data)
        for op in (op for block in message.blocks for op in block.ops):
            for attr in [attr for attr in op.attrs if attr.name in BOILERPLATE]:
                op.attrs.remove(attr)
        yield message.SerializeToString()


def tensors():
    files = [path for path in sorted(TESTS.glob("saved_by_*/**/*")) if path.is_file()]
    return [data for data in map(Path.read_bytes, files) if data.startswith(bytes(4))]


def pickles():
    state = {"w": np.asfortranarray(np.eye(2, 3, dtype=">f4")), "LR_Scheduler": {"rate": 0.1, "steps": [1, 2]}}
    return saved("*.pdparams", "*.pdopt") + [pickle.dumps(state, protocol) for protocol in range(2, 6)]


def read_tensors(source):
    while source.remaining:
        read_tensor(source)


READERS = {
    "programs": (lambda source: read_program(source, "it"), programs),
    "tensors": (read_tensors, tensors),
    "pickles": (read_arrays, pickles),
}


def fields_of(message):
    """Each field that is set, at any depth, with the message that has it."""
    for field, value in message.ListFields():
        yield message, field
        if field.message_type:
            for item in [value] if hasattr(value, "ListFields") else value:
                yield from fields_of(item)


def mutate_field(message, rng):
    block = rng.choice(message.blocks)
    part = rng.choices([rng.choice(block.ops), rng.choice(block.vars), message], [70, 28, 2])[0]
    fields = list(fields_of(part))
    # A wrong name or type is refused at once, while a wrong value reaches the op's own checks.
    weights = [1 if field.message_type or field.name in ("name", "type") else 8 for _, field in fields]
    ((owner, field),) = rng.choices(fields, weights)
    value = getattr(owner, field.name)
    is_repeated = hasattr(value, "append")
    if is_repeated and (field.message_type or rng.random() < 0.3):
        if rng.random() < 0.5:
            del value[rng.randrange(len(value))]
        else:
            value.extend([rng.choice(value)] * rng.choice([1, 1, 2, 40]))
    elif field.message_type:
        owner.ClearField(field.name)
    else:
        words = [*OP_TYPES, *UPGRADES] if field.name == "type" else ["", *(each.name for each in block.vars)]
        kind = type(value[0] if is_repeated else value)
        new = rng.choice({int: INTEGERS, float: FLOATS, bool: [False, True]}.get(kind, words))
        if is_repeated:
            value[rng.randrange(len(value))] = new
        else:
            setattr(owner, field.name, new)


def mutate_program(data, max_size, seed):
    """Most changes to a program's bytes only break its protobuf, so mostly change its fields."""
    rng = random.Random(seed)
    try:
        if rng.random() < 0.9:
            message = parse_message("Program", data)
            for _ in range(rng.choice([1, 1, 2, 3])):
                mutate_field(message, rng)
            return message.SerializePartialToString()[:max_size]
    except (Damaged, ValueError, IndexError):  # not a program, a number too large for its field, or no fields left
        pass
    return atheris.Mutate(data, max_size)


class TooSlow(BaseException):
    """Not an Exception, which a reader might take for damage."""


def interrupt(*_):
    raise TooSlow


def finding(read, data):
    """What is wrong with how the reader takes this file, if anything."""
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    signal.setitimer(signal.ITIMER_VIRTUAL, MAX_SECONDS)
    try:
        with reading_from(io.BytesIO(data), "it") as source:
            read(source)
    except ProgramError as error:
        if len(str(error)) > MAX_MESSAGE:
            return "a long message"
        if "MemoryError" in str(error) or "Warning" in str(error):
            return str(error).partition("\n")[0][:90]
    except (Exception, TooSlow) as error:
        frames = [each for each in traceback.extract_tb(error.__traceback__) if "graphcore" in each.filename]
        return f"{type(error).__name__} in {frames[-1].name} ({Path(frames[-1].filename).name})"
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    growth = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - peak
    return f"{growth // 1000} MB more memory" if growth > MAX_GROWTH_KB else None


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("reader", choices=READERS)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seconds", type=int, default=60)
    options = parser.parse_args()
    read, seeds = READERS[options.reader]
    corpus, findings, seen = options.folder / options.reader, options.folder / "findings", set()

    def keep(folder, data):
        folder.mkdir(parents=True, exist_ok=True)
        (path := folder / hashlib.sha1(data).hexdigest()).write_bytes(data)
        return path

    def try_file(data):
        if (found := finding(read, data)) and found not in seen:
            seen.add(found)
            print(f"FINDING {found}: {keep(findings, data)}", flush=True)

    for seed in seeds():
        if len(seed) <= MAX_INPUT:
            keep(corpus, seed)
    gc.freeze()
    warnings.simplefilter("error")
    signal.signal(signal.SIGVTALRM, interrupt)
    resource.setrlimit(resource.RLIMIT_DATA, (2**31, 2**31))  # so that a finding cannot exhaust the machine
    flags = [f"-max_total_time={options.seconds}", f"-max_len={MAX_INPUT}", f"-artifact_prefix={options.folder}/"]
    mutator = {"custom_mutator": mutate_program} if options.reader == "programs" else {}
    atheris.Setup([sys.argv[0], str(corpus), "-timeout=60", "-len_control=0", *flags], try_file, **mutator)
    atheris.Fuzz()


if __name__ == "__main__":
    main()

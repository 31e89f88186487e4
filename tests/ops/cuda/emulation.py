"""Builds CUDA source twice: with NVRTC, to prove that it compiles, and for the host, to run it."""

import ctypes
import functools
import hashlib
import os
import re
import subprocess
import threading
from pathlib import Path

import numpy as np

HERE = Path(__file__).parent
BUILT = HERE.parents[1] / ".pytest_cache" / "cuda"
_HASTY = ("--minimal", "--Ofast-compile=max")  # its code is never run
_one_grid_at_a_time = threading.Lock()


class CompileError(Exception):
    pass


def compile_with_nvrtc(source, options=(), architecture="compute_75"):
    """An architecture such as "sm_90" goes all the way to machine code."""
    from cupy_backends.cuda.libs import nvrtc

    program = nvrtc.createProgram(source, "kernels.cu", (), ())
    try:
        nvrtc.compileProgram(program, [*options, f"--gpu-architecture={architecture}"])
    except nvrtc.NVRTCError:
        raise CompileError(nvrtc.getProgramLog(program)) from None
    finally:
        nvrtc.destroyProgram(program)


def _library(source, *flags, check=lambda: None):
    path = BUILT / f"{hashlib.sha256(repr((source, flags)).encode()).hexdigest()[:24]}.so"
    if not path.exists():
        check()
        BUILT.mkdir(parents=True, exist_ok=True)
        draft = path.with_suffix(f".{os.getpid()}.{threading.get_ident()}")
        command = ["g++", "-std=c++17", "-shared", "-fPIC", "-pipe", *flags, "-x", "c++", "-", "-o", draft]
        done = subprocess.run(command, input=source, text=True, capture_output=True)
        if done.returncode:
            raise CompileError(done.stderr)
        draft.replace(path)
    return str(path)


@functools.cache
def _scheduler():
    library = ctypes.CDLL(_library((HERE / "emulation.cpp").read_text(), "-O2", "-U_FORTIFY_SOURCE"), os.RTLD_GLOBAL)
    library.launch.restype = ctypes.c_bool
    return library


def _cooperating(source):
    """The functions and kernels that reach a barrier or a shuffle. Only those need a fiber for each thread."""
    names = {"__syncthreads", "__shfl_xor_sync"}
    for definition in re.split(r"__device__ |KERNEL ", source.replace("__launch_bounds__(", ""))[1:]:
        name, *called = re.findall(r"(\w+)\(", definition) or [""]
        names |= {name} if names.intersection(called) else set()
    return names


def _has_unset(x):
    """Whether it holds the NaN that the stand-in's `empty` leaves."""
    return isinstance(x, np.ndarray) and x.dtype.kind == "f" and (x.view(f"i{x.itemsize}") == -1).any()


def _flushed(x):
    """CuPy compiles every kernel to read float32's subnormal numbers as zero."""
    if not isinstance(x, np.ndarray) or x.dtype != "float32":
        return x
    subnormal = (x != 0) & (abs(x) < np.finfo("float32").tiny)
    return np.where(subnormal, np.copysign(0, x), x) if subnormal.any() else x


class Module:
    def __init__(self, source, options=()):
        kernels = re.findall(r"^KERNEL (?:__launch_bounds__\(\w+\) )?(\w+)", source, re.MULTILINE)
        self._cooperating = _cooperating(source).intersection(kernels)
        exports = "".join(f"EXPORT({name})\n" for name in kernels)
        level = "-O0" if kernels[0].startswith("fused") else "-Og"
        flags = [level, "-ffp-contract=off", "-nostdlib", "-Wl,-Bsymbolic-functions"]
        text = (HERE / "emulation.h").read_text() + source + exports
        _scheduler()
        self._library = ctypes.CDLL(
            _library(text, *flags, "-lm", check=lambda: compile_with_nvrtc(source, (*options, *_HASTY)))
        )

    def launch(self, name, blocks, threads, arguments):
        """Arrays are NumPy's. Numbers are passed as CuPy passes them, and must be what the kernel declares."""
        assert 0 < blocks < 2**31 and 0 < threads <= 1024 and threads % 32 == 0, (blocks, threads)
        reads_all = name == "fused"  # other kernels may get scratch, or write to what they read
        arguments = [*map(_flushed, arguments)] if reads_all else arguments
        declared = ctypes.create_string_buffer(1024)
        self._library[f"describe_{name}"](declared)
        given, slots = "", np.zeros(len(arguments), np.uint64)
        for position, argument in enumerate(arguments):
            if isinstance(argument, np.ndarray):
                assert argument.flags.c_contiguous, f"argument {position} of {name} is not dense"
                given += "*" + argument.dtype.char
                slots[position] = argument.ctypes.data
            else:
                number = np.array([argument], {int: "int64", float: "float64"}[type(argument)])
                given += number.dtype.char
                slots[position] = number.view(np.uint64)[0]
        assert given.replace("l", "q") == declared.value.decode(), f"{name} takes {declared.value}, not {given}"
        with _one_grid_at_a_time:
            entry, pointer = self._library[f"call_{name}"], ctypes.c_void_p(slots.ctypes.data)
            together = _scheduler().launch(entry, pointer, blocks, threads, name in self._cooperating)
        assert together, f"the threads of {name} diverged at a barrier or a shuffle"
        assert not (reads_all and any(map(_has_unset, arguments))), "a fused loop read memory that nothing wrote"

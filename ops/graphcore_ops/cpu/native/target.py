"""The processor that kernels are compiled for.

An x86 processor counts as its level, AVX2 or AVX-512. So code compiled elsewhere, as in a wheel, is the very code that
would be compiled here.
"""

import os

from llvmlite import binding

_AVX2 = {"avx2", "bmi", "bmi2", "f16c", "fma", "lzcnt", "movbe"}
LEVELS = {"x86-64-v4": _AVX2 | {"avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl"}, "x86-64-v3": _AVX2}
# Names one of LEVELS in place of this machine's. Any other processor that LLVM knows gets 16-byte vectors.
VARIABLE = "GRAPHCORE_TARGET"


def _chosen() -> tuple[str, str]:
    if named := os.environ.get(VARIABLE):
        return named, ""
    features = binding.get_host_cpu_features()
    level = next((name for name, needed in LEVELS.items() if all(map(features.get, needed))), None)
    return (level, "") if level else (binding.get_host_cpu_name(), features.flatten())


TRIPLE: str = binding.get_process_triple()
PROCESSOR, FEATURES = _chosen()
VECTOR_BYTES = {"x86-64-v4": 64, "x86-64-v3": 32}.get(PROCESSOR, 32 if "+avx," in FEATURES else 16)
REGISTERS = 32 if VECTOR_BYTES == 64 or TRIPLE.startswith(("aarch64", "arm64")) else 16

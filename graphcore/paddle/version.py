"""The release of Fluid that this library stands in for, as `paddle.version`."""

from graphcore.fluid.compat.version import FLUID_VERSION

full_version = FLUID_VERSION
major, minor, patch = full_version.split(".")
rc = "0"
commit = "8e1712a71057e3ca06a2927ceec51c18cb171fdc"
istaged = True
with_mkl = "OFF"


def show() -> None:
    for name in ("full_version", "major", "minor", "patch", "rc"):
        print(f"{name}: {globals()[name]}")


def mkl() -> str:
    return with_mkl

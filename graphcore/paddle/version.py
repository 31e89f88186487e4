"""The release of Fluid that this library stands in for, as `paddle.version`."""

from graphcore.fluid.compat.version import FLUID_VERSION

full_version = FLUID_VERSION
major, minor, patch = full_version.split(".")
rc = "0"

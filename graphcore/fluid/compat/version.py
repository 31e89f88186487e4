"""The release of Fluid that this library stands in for."""

import re

from graphcore.errors import fail

__all__ = ["require_version"]

FLUID_VERSION = "1.8.5"


def _numbers(version: object) -> list[int]:
    if not isinstance(version, str) or not re.fullmatch(r"\d+(\.\d+){0,3}", version):
        raise fail(f"a version is a string such as '1.8.0', not {version!r}")
    return [*map(int, version.split(".")), 0, 0, 0][:4]


def require_version(min_version: str, max_version: str | None = None) -> None:
    """Fail unless 1.8.5, the version of Fluid whose API this is, lies within the bounds."""
    if not _numbers(min_version) <= _numbers(FLUID_VERSION) <= _numbers(max_version or FLUID_VERSION):
        wanted = f"{min_version} to {max_version}" if max_version else f"{min_version} or later"
        raise fail(f"the program needs Fluid {wanted}, but graphcore has the API of {FLUID_VERSION}")

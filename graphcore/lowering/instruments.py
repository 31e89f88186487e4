"""What is watching the runs. Each setting has plans of its own, so an instrument that is off costs nothing."""

import os
from typing import NamedTuple

from graphcore_runtime.execute.observing import Observer


class Instruments(NamedTuple):
    check_nan_inf: bool
    observer: Observer | None = None


def is_true(flag: object) -> bool:
    """How Fluid's flags are spelled, in Python or in the environment."""
    return str(flag).strip().lower() in ("1", "t", "true", "y", "yes")


active = Instruments(is_true(os.environ.get("FLAGS_check_nan_inf")))  # noqa: SIM112

"""Progress reports of `Executor.train_from_dataset`."""

from collections.abc import Mapping
from typing import Any

from graphcore.program.variable import Variable


class FetchHandler:
    """After a step, and at most once in `period_secs`, `handler` gets the values of `var_dict` under the same keys."""

    def __init__(self, var_dict: Mapping[str, Variable], period_secs: float = 60) -> None:
        self.var_dict, self.period_secs = var_dict, period_secs

    def handler(self, res_dict: Mapping[str, Any]) -> None:
        print(*(f"{key}[0]: {array[0]}" for key, array in res_dict.items()))

"""What of `fluid.dygraph` has a meaning in a static graph. absent.py lists the rest."""

import contextlib
import functools
import os
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NoReturn

from graphcore.errors import unsupported
from graphcore.fluid.compat.absent import GAPS
from graphcore.fluid.compat.inert import disable_dygraph, disable_imperative
from graphcore.fluid.compat.inert import in_dygraph_mode as enabled
from graphcore.fluid.layer_class import Layer
from graphcore.program.variable import Parameter
from graphcore_runtime.distributed.ranks import world

__all__ = ["Env", "Layer", "LayerList", "ParallelEnv", "ParameterList", "Sequential", "declarative", "disable_dygraph"]
__all__ += ["disable_imperative", "dygraph_to_static_func", "enabled", "no_grad"]
__all__ += [name for gap in GAPS for name in gap.names.get("fluid.dygraph", "").split()]


class Sequential(Layer):
    """Calls layers one after another. Each argument is a layer, or a name and a layer."""

    def __init__(self, *layers: Any) -> None:
        super().__init__()
        for number, layer in enumerate(layers):
            self.add_sublayer(*(layer if isinstance(layer, tuple) else (str(number), layer)))

    def __getitem__(self, name: str | int) -> Any:
        return self._sub_layers[str(name)]

    def __setitem__(self, name: str | int, layer: Layer) -> None:
        self.add_sublayer(str(name), layer)

    def __delitem__(self, name: str | int) -> None:
        del self._sub_layers[str(name)]

    def __len__(self) -> int:
        return len(self._sub_layers)

    def forward(self, input: Any) -> Any:
        return functools.reduce(lambda x, layer: layer(x), filter(callable, self._sub_layers.values()), input)


class _List(Layer):
    """Keeps its items among the layer's members, under their positions."""

    _kind: str

    def _fill(self, items: Iterable[Any]) -> None:
        items = list(items)
        getattr(self, self._kind).clear()
        for number, item in enumerate(items):
            (self.add_parameter if self._kind == "_parameters" else self.add_sublayer)(str(number), item)

    def __iter__(self) -> Iterator[Any]:
        yield from getattr(self, self._kind).values()

    def __len__(self) -> int:
        return len(getattr(self, self._kind))

    def __getitem__(self, index: Any) -> Any:
        return type(self)(list(self)[index]) if isinstance(index, slice) else list(self)[index]  # type: ignore[arg-type]

    def __setitem__(self, index: Any, item: Any) -> None:
        items = list(self)
        items[index] = item
        self._fill(items)

    def __delitem__(self, index: Any) -> None:
        items = list(self)
        del items[index]
        self._fill(items)

    def append(self, item: Any) -> "_List":
        self._fill([*self, item])
        return self


class LayerList(_List):
    """A list of layers, whose parameters count as its own."""

    _kind = "_sub_layers"

    def __init__(self, sublayers: Iterable[Layer] | None = None) -> None:
        super().__init__()
        self._fill(sublayers or ())


class ParameterList(_List):
    """A list of parameters."""

    _kind = "_parameters"

    def __init__(self, parameters: Iterable[Parameter] | None = None) -> None:
        super().__init__()
        self._fill(parameters or ())


class ParallelEnv:
    """This process's place among those that train together: its MPI rank, or what the environment says."""

    def __init__(self) -> None:
        ranks, variable = world(), os.environ.get
        self.nranks = ranks.size if ranks else int(variable("PADDLE_TRAINERS_NUM", 1))
        self.local_rank = ranks.rank if ranks else int(variable("PADDLE_TRAINER_ID", 0))
        self.dev_id = 0 if ranks else int(variable("FLAGS_selected_gpus", "0").split(",")[0])
        self.trainer_endpoints = variable("PADDLE_TRAINER_ENDPOINTS", "").split(",")
        self.current_endpoint = variable("PADDLE_CURRENT_ENDPOINT", "")


Env = ParallelEnv


def no_grad(func: Callable[..., Any] | None = None) -> Any:
    """Does nothing in a static graph, as in Fluid. There, set `stop_gradient`."""
    return contextlib.nullcontext() if func is None else func


def declarative(func: Callable[..., Any]) -> Callable[..., NoReturn]:
    """Refused: the decorated function raises an error when it is called."""

    @functools.wraps(func)
    def refuse(*args: object, **kwargs: object) -> NoReturn:
        raise unsupported(f"translating {func.__name__} from dygraph mode", "write it with fluid.layers.")

    return refuse


dygraph_to_static_func = declarative

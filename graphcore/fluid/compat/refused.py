"""Names that can be imported, and raise an error when they are called."""

from typing import NoReturn

from graphcore.errors import unsupported


class Refused(type):
    """Stands for a function, class or object that is left out.

    It allows what modules do while they are imported: subclassing it, `isinstance`, and taking its attributes, which
    are refused in turn. Whatever would need it to work raises the error.
    """

    _path: str
    _reason: str

    def _refuse(cls, *args: object, **kwargs: object) -> NoReturn:
        raise unsupported(cls._path, cls._reason)

    __call__ = __iter__ = __contains__ = __getitem__ = __int__ = __float__ = _refuse

    def __getattr__(cls, name: str) -> "Refused":
        if name.startswith("__"):
            raise AttributeError(name)
        return refused(f"{cls._path}.{name}", cls._reason)

    def __add__(cls, other: object) -> "Refused":
        return cls  # slim's clients join its lists of op types as they are imported

    __radd__ = __add__


def refused(path: str, reason: str) -> Refused:
    members = {"_path": path, "_reason": reason, "__doc__": f"Refused: {reason}"}
    return Refused(path.rpartition(".")[2], (), members)


DGCMomentumOptimizer = refused("DGCMomentumOptimizer", "gradients are never compressed. Use MomentumOptimizer.")
Dpsgd = DpsgdOptimizer = refused("DpsgdOptimizer", "graphcore makes no promise of differential privacy.")
PipelineOptimizer = refused("PipelineOptimizer", "a program runs on one device. Use the inner optimizer.")

"""Keeps weights that Fluid trained away from layers that Fluid computed otherwise.

Fluid ignores some arguments that we honour, so the same script and weights can give two answers. Files that we
write are recognisable as ours. Other files may be Fluid's, and only the user can say whether they are.
"""

import os
import weakref

from graphcore.errors import caller, fail
from graphcore.program.program import default_main_program
from graphcore.program.variable import Variable
from graphcore_ops.ir.primitive import Array

FLAG = "FLAGS_weights_trained_by"
flags = {FLAG: os.environ.get(FLAG, "")}

_foreign: "weakref.WeakValueDictionary[int, Array]" = weakref.WeakValueDictionary()


def checked_trainer(name: str) -> str:
    if name not in ("", "fluid", "graphcore"):
        raise fail(f"{FLAG} must be 'fluid', 'graphcore' or empty, not {name!r}")
    return name


def follows_fluid(quirk: str) -> bool:
    """Whether the layer being built is to have this quirk of Fluid's. If not, the program remembers that."""
    if checked_trainer(flags[FLAG]) == "fluid":
        return True
    default_main_program().departures.append(f"{quirk}, at {caller()}")
    return False


def mark_foreign(*arrays: Array) -> None:
    """These arrays come from a file that nothing shows to be ours."""
    _foreign.update({id(array): array for array in arrays})


def check_trainer(variable: Variable, array: object) -> None:
    """Refuse to give `variable` a value that may have been trained for other equations."""
    departures = variable.block.program.departures
    if departures and id(array) in _foreign and checked_trainer(flags[FLAG]) != "graphcore":
        raise fail(
            f"cannot load {variable.name!r}: Fluid may have trained it, and Fluid {departures[0]}. Before building the"
            f" program, set {FLAG} in the environment or with fluid.set_flags: to 'fluid' to compute as Fluid does,"
            " or to 'graphcore' if the weights were trained here"
        )

"""Upgrades of control flow."""

from graphcore.formats.paddle.upgrades.stated import StatedOp, upgrade
from graphcore.program.pruning import prune


@upgrade("while")
def _while(op: StatedOp) -> None:
    """A variable that only the body gives a value starts as a dummy of any type. We need one of the body's type."""
    read = prune(op.attrs["sub_block"], op.outputs["Out"], ()).inputs
    writers = {name: each for each in op.block.ops for name in each.output_arg_names}
    for name in op.outputs["Out"]:
        variable, start = op.block.var(name), writers.get(name)
        # An inner loop seems to read the dummies that it passes on, which `to_static` names like this.
        is_dummy = name not in read or name.startswith("undefined_var")
        if is_dummy and start and start.type in ("fill_constant", "assign_value") and not start.input_arg_names:
            rank = len(start.attr("shape")) or (not variable.is_scalar)
            if (rank, start.attr("dtype")) != (len((layout := variable.layout).shape), variable.dtype):
                attrs = {"shape": [max(dim, 0) for dim in variable.shape], "dtype": variable.dtype}
                op.block.append_op("fill_constant", {}, {"Out": name}, attrs)
                variable.layout = layout

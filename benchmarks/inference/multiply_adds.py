"""Print the millions of multiply-adds in each dense model's convolutions and products, for the input that is timed."""

import numpy as np
from common import about, files, folders, make_inputs

from graphcore import fluid


def multiply_adds(folder):
    exe, (program_file, parameters) = fluid.Executor(), files(folder)
    program = fluid.io.load_inference_model(folder, exe, program_file.name, parameters and parameters.name)[0]
    block, terms = program.global_block(), []
    if any(op.type in ("gru", "rnn", "while") for op in block.ops):
        return None
    with fluid.program_guard(program), fluid.unique_name.guard("counted_"):
        for op in list(block.ops):
            if "conv2d" in op.type:  # each pixel on the narrow side meets one filter
                pixels = op.input("Input")[0] if op.type.endswith("transpose") else op.main_output
                terms.append((block.var(pixels), np.prod(block.var(op.input("Filter")[0]).shape[1:])))
            elif op.type == "matmul":
                terms.append((block.var(op.main_output), block.var(op.input("X")[0])))
        wanted = [fluid.layers.shape(each) for term in terms for each in term if isinstance(each, fluid.Variable)]
    feed = {name: array for name, (array, _) in make_inputs(about(folder)["cases"][0]).items()}
    shapes = iter(exe.run(program, feed, wanted))
    return sum(
        np.prod(next(shapes), dtype=float) * (next(shapes)[-1] if isinstance(depth, fluid.Variable) else depth)
        for _, depth in terms
    )


if __name__ == "__main__":
    for folder in folders():
        if count := multiply_adds(folder):
            print(f"{folder.name:24} {count / 1e6:8.0f}")

"""Saving, loading and data input."""

# Each name is spelled out, so that editors and type checkers see exactly the public ones.
# ruff: isort: skip_file
# fmt: off
from graphcore.fluid.io.checkpoints import (
    _clone_var_in_block_ as _clone_var_in_block_,
    get_parameter_value as get_parameter_value, get_parameter_value_by_name as get_parameter_value_by_name,
    get_program_parameter as get_program_parameter, get_program_persistable_vars as get_program_persistable_vars,
    load as load, load_params as load_params, load_persistables as load_persistables,
    load_program_state as load_program_state, load_vars as load_vars, save as save, save_params as save_params,
    save_persistables as save_persistables, save_vars as save_vars, set_program_state as set_program_state,
)
from graphcore.fluid.io.decorators import (
    ComposeNotAligned as ComposeNotAligned, batch as batch, buffered as buffered, cache as cache, chain as chain,
    compose as compose, firstn as firstn, map_readers as map_readers, multiprocess_reader as multiprocess_reader,
    shuffle as shuffle, xmap_readers as xmap_readers,
)
from graphcore.fluid.io.inference import (
    append_fetch_ops as append_fetch_ops, load_inference_model as load_inference_model,
    prepend_feed_ops as prepend_feed_ops, save_inference_model as save_inference_model,
)
from graphcore.fluid.io.reader import DataLoader as DataLoader, PyReader as PyReader
from graphcore.fluid._execution.state import (
    is_belong_to_optimizer as is_belong_to_optimizer, is_parameter as is_parameter, is_persistable as is_persistable,
)

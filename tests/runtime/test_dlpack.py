"""Feeds and results cross to other libraries by DLPack. PyTorch's own tensors are tried in tests/torch_modules."""

import numpy as np
import pytest
from support import PLACE, sequences, started

from graphcore import fluid
from graphcore.fluid import layers
from graphcore_runtime.places import to_host
from graphcore_runtime.state.tensor import from_dlpack

ROWS = np.arange(12, dtype="float32").reshape(4, 3)


class Foreign:
    """A tensor that speaks nothing but DLPack."""

    def __init__(self, array, place=PLACE):
        self._array = place.adopt(array)
        self.__dlpack__, self.__dlpack_device__ = self._array.__dlpack__, self._array.__dlpack_device__


@pytest.mark.parametrize("given", [ROWS, ROWS.astype("float64"), ROWS[::-1], np.asfortranarray(ROWS)])
def test_a_foreign_tensor_is_fed(given):
    out = fluid.data("x", [None, 3]) * 2
    assert np.array_equal(started().run(feed={"x": Foreign(given)}, fetch_list=[out])[0], 2 * given)


def test_importing_shares_and_setting_copies():
    given, tensor = Foreign(ROWS.copy()), fluid.LoDTensor()
    shared = from_dlpack(given)
    tensor.set(given)
    given._array += 1
    assert np.array_equal(to_host(shared), ROWS + 1) and np.array_equal(tensor, ROWS)
    assert np.array_equal(fluid.create_lod_tensor(given, [[1, 3]], PLACE), ROWS + 1)


def test_loaders_and_parallel_programs_take_them():
    x = fluid.data("x", [None, 3])
    out, loader = x + 1, fluid.io.DataLoader.from_generator([x], capacity=1)
    (feed,) = loader.set_batch_generator(lambda: iter([[Foreign(ROWS)]]), PLACE)()
    assert np.array_equal(started().run(feed=feed, fetch_list=[out])[0], ROWS + 1)
    program = fluid.CompiledProgram(fluid.default_main_program()).with_data_parallel(places=[PLACE] * 2)
    assert np.array_equal(started().run(program, {"x": Foreign(ROWS)}, [out])[0], ROWS + 1)


def test_a_result_is_shared():
    out = fluid.data("x", [None, 3], lod_level=1) * 2
    (result,) = started().run(feed={"x": sequences(ROWS, [1, 3])}, fetch_list=[out], return_numpy=False)
    shared = PLACE.xp.from_dlpack(result)
    shared += 1
    assert np.array_equal(result, 2 * ROWS + 1) and result.__dlpack_device__() == shared.__dlpack_device__()


def test_state_is_never_shared():
    layers.create_parameter([2], "float32", "w", default_initializer=fluid.initializer.Constant(3))
    started()
    tensor = fluid.global_scope().find_var("w").get_tensor()
    copy = PLACE.xp.from_dlpack(tensor)
    copy += 1
    assert to_host(copy).tolist() == [4, 4] and np.array(tensor).tolist() == [3, 3]
    with pytest.raises(BufferError, match="update it in place"):
        tensor.__dlpack__(copy=False)


def test_a_tensor_that_refuses_is_copied_or_named():
    def refuse(**options):
        raise BufferError("it is packed")

    given, out = Foreign(ROWS, fluid.CPUPlace()), fluid.data("x", [None, 3]) * 2
    given.__dlpack__ = refuse
    with pytest.raises(ValueError, match=r"'x'.*it is packed\n.*test_dlpack.py"):
        started().run(feed={"x": given}, fetch_list=[out])
    given.__array__ = ROWS.copy
    assert np.array_equal(started().run(feed={"x": given}, fetch_list=[out])[0], 2 * ROWS)

"""What each rank does in test_ranks.py: `python scenarios.py PLACE FOLDER SCENARIO...`, under mpiexec."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import support
import threadpoolctl
from support import fresh, get, put, sequences, started

from graphcore import fluid
from graphcore.fluid import layers, optimizer
from graphcore.fluid.core import EnforceNotMet, EOFException
from graphcore.fluid.distributed import all_gather, local_rank, rank, shard, world_size
from graphcore_ops.cpu.tables import cores
from graphcore_runtime import cuda
from graphcore_runtime.distributed import collectives

SHARE, WORDS = 4, 50  # sentences for each rank, and the vocabulary
FOLDER = Path(sys.argv[2])
IS_LAST = rank() == world_size() - 1


def network(is_sparse=True):
    """A mean loss over sentences, with a table that is read twice and weights of two dtypes."""
    ids, y = fluid.data("ids", [None, 1], "int64", lod_level=1), fluid.data("y", [None, 1])
    vectors = [layers.embedding(each, [WORDS, 3], is_sparse, param_attr="table") for each in (ids, ids // 2)]
    hidden = layers.fc(layers.sequence_pool(vectors[0] + vectors[1], "sum"), 5, act="tanh")
    return layers.mse_loss(layers.fc(hidden.astype("float64"), 1).astype("float32"), y)


def batch(step, ranks=None):
    """The sentences of these ranks, by default this one's. Their lengths differ, and one rank's may all be empty."""
    lengths, ids, targets = [], [], []
    for each in [rank()] if ranks is None else ranks:
        random = np.random.default_rng([step, each])
        lengths += [0] * SHARE if (step, each) == (2, 1) else list(random.integers(1, 6, SHARE))
        ids.append(random.integers(0, WORDS, (sum(lengths[-SHARE:]), 1)))
        targets.append(random.standard_normal((SHARE, 1), np.float32))
    return {"ids": sequences(np.concatenate(ids), lengths), "y": np.concatenate(targets)}


def parallel(loss, **strategy):
    program = fluid.CompiledProgram(loss.block.program, fluid.BuildStrategy(**strategy))
    return program.with_data_parallel(loss.name)


def trainer():
    loss = network()
    optimizer.Adam(0.1, lazy_mode=True).minimize(loss)
    return started(), parallel(loss), loss


def state():
    return {each.name: get(each.name) for each in fluid.default_main_program().list_vars() if each.persistable}


def assert_alike(arrays):
    for other in all_gather(arrays):
        np.testing.assert_equal(other, arrays)


def assert_like_one_process(build, **strategy):
    """The ranks start from different weights and fetch different things."""
    fluid.default_startup_program().random_seed = 1 + rank()
    loss = build()
    exe, program = started(), parallel(loss, **strategy)
    start = all_gather(state())[0]
    for step in range(4):
        exe.run(program, batch(step), [loss, "table@GRAD"] if rank() == step % 2 else [])
    together = state()
    assert_alike(together)
    for name, array in start.items():
        put(name, array)
    for step in range(4):
        exe.run(feed=batch(step, range(world_size())))
    assert not np.allclose(start["table"], together["table"], atol=1e-3)
    for name, array in state().items():
        np.testing.assert_allclose(together[name], array, rtol=2e-4, atol=2e-5, err_msg=name)


def minimized(chosen, loss):
    chosen.minimize(loss)
    return loss


def dense_gradients():
    clip, decay = fluid.clip.GradientClipByGlobalNorm(0.3), fluid.regularizer.L2Decay(0.1)

    def build():
        loss = network(is_sparse=False)
        loss += layers.reduce_mean(layers.square(fluid.default_main_program().global_block().var("table")))
        return minimized(optimizer.Momentum(0.1, 0.9, regularization=decay, grad_clip=clip), loss)

    assert_like_one_process(build)


def sparse_gradients():
    """Lazy Adam would give other weights if it saw the gradient as dense, and the clip if it saw a share."""
    clip = fluid.clip.GradientClipByValue(0.05)
    assert_like_one_process(
        lambda: minimized(optimizer.Adam(0.05, 0.9, 0.9, 1e-3, lazy_mode=True, grad_clip=clip), network())
    )


def summed_gradients():
    one = fluid.BuildStrategy.GradientScaleStrategy.One
    assert_like_one_process(lambda: minimized(optimizer.SGD(0.01), network() * summing()), gradient_scale_strategy=one)


def summing():
    """Turns a mean loss into a sum."""
    y = fluid.default_main_program().global_block().var("y")
    return layers.reduce_sum(y * 0 + 1)


def gradients_of_gradients():
    def build():
        loss = network()
        (slope,) = fluid.gradients(loss, fluid.default_main_program().global_block().var("fc_0.w_0"))
        weight = layers.mean(fluid.default_main_program().global_block().var("y"))  # differs from rank to rank
        return minimized(optimizer.SGD(0.01), loss + weight * layers.reduce_sum(layers.square(slope)))

    assert_like_one_process(build)


def statistics_and_dropout():
    fluid.default_main_program().random_seed = 1
    x = fluid.data("x", [None, 40])
    dropped = [layers.dropout(x * 0 + 1, 0.5, seed=seed) for seed in (None, 7)]
    loss = minimized(optimizer.SGD(0.1), layers.mean(layers.batch_norm(x, momentum=0.0, moving_mean_name="mean")))
    exe = started()
    masks = exe.run(parallel(loss), {"x": np.full((2, 40), rank())}, dropped)
    assert all(len(set(all_gather(mask.tobytes()))) == world_size() for mask in masks)
    np.testing.assert_allclose(get("mean"), (world_size() - 1) / 2, rtol=1e-6)
    assert_alike(state())
    with pytest.raises(NotImplementedError, match="sync_batch_norm"):
        exe.run(parallel(loss, sync_batch_norm=True), {"x": np.ones((2, 40))})


def bad_input():
    loss = network()
    optimizer.Adam(0.1, lazy_mode=True).minimize(loss)
    late = layers.gather(loss, fluid.data("late", [1], "int64"))  # checked after the exchange
    exe, program = started(), parallel(loss)
    exe.run(program, batch(0))
    mistakes = [
        ({"ids": sequences(np.full((SHARE, 1), WORDS + 7), [1] * SHARE)}, [], f"{WORDS + 7} is outside"),
        ({"y": np.zeros((SHARE, 2), np.float32)}, [], "'y'.* was fed shape"),
        ({"ids": np.zeros((SHARE, 1), np.int64)}, [], "no LoD"),
        ({}, ["absent"], "cannot fetch 'absent'"),
        ({"late": np.array([5])}, [late], "5 is outside"),
    ]
    for step, (feed, fetches, message) in enumerate(mistakes):
        before, is_culprit = state(), rank() == step % world_size()
        with pytest.raises(EnforceNotMet, match=message) as caught:
            exe.run(program, batch(step) | (feed if is_culprit else {}), fetches if is_culprit else [])
        assert (f"rank {step % world_size()} failed" in str(caught.value)) != is_culprit
        np.testing.assert_equal(state(), before)
        exe.run(program, batch(step))
        assert not np.array_equal(get("table"), before["table"])
        assert_alike(state())


def out_of_step():
    exe, program, loss = trainer()
    exe.run(program, batch(0))
    before = state()
    with pytest.raises(EnforceNotMet, match=r"out of step: rank 0 starts a step.* calls all_gather"):
        all_gather(1) if IS_LAST else exe.run(program, batch(1))
    np.testing.assert_equal(state(), before)
    if IS_LAST:  # a program without gradients needs nobody else
        testing = fluid.CompiledProgram(loss.block.program.clone(for_test=True)).with_data_parallel(loss.name)
        exe.run(testing, batch(1), [loss])


def data_runs_out():
    x = fluid.data("x", [None, 1])
    loader = fluid.io.DataLoader.from_generator([x], capacity=2, iterable=False)
    loader.set_batch_generator(lambda: [[np.ones((2, 1), np.float32)]] * (1 if IS_LAST else 2))
    program, exe = parallel(minimized(optimizer.SGD(0.1), layers.mean(layers.fc(x, 1)))), started()
    loader.start()
    exe.run(program)
    with pytest.raises(EOFException):
        exe.run(program)


def unsafe_programs():
    loss = network()
    layers.cond(loss > 0, lambda: optimizer.SGD(0.1).minimize(loss) and None)
    with pytest.raises(NotImplementedError, match="@GRAD' inside a loop or branch"):
        started().run(parallel(loss), batch(0))
    with fresh():
        loss, descent = network(), optimizer.SGD(0.1)
        descent.apply_gradients([(w, g + layers.uniform_random([1], w.dtype)) for w, g in descent.backward(loss)])
        with pytest.raises(EnforceNotMet, match="uses random numbers"):
            started().run(parallel(loss), batch(0))


def checkpoints():
    exe, program, _ = trainer()
    exe.run(program, batch(0))
    fluid.io.save_persistables(exe, FOLDER / f"of rank {rank()}")
    assert [path.name for path in FOLDER.glob("of rank *")] == ["of rank 0"]
    for step in range(1, 4):
        exe.run(program, batch(step))
        saved = state()
        if rank() == 0 or step == 2:
            fluid.save(program, FOLDER / "last")
        started()
        fluid.load(program, FOLDER / "last")
        np.testing.assert_equal(state(), saved)
    with pytest.raises(OSError, match=r"last\.pdparams"):
        fluid.io.save_params(exe, FOLDER / "last.pdparams")
    if IS_LAST:
        fluid.load(program, FOLDER / "last")
    exe.run(program, batch(4))


def shards_and_cores():
    size = world_size()
    assert all_gather(local_rank()) == list(range(size))
    assert list(shard(lambda: range(2 * size + 1))()) == [rank(), size + rank()]
    assert list(shard(lambda: range(size + 1), drop_last=False)()) == [rank(), rank() - 1 if rank() else size]
    with pytest.raises(EnforceNotMet, match=f"1 batches for {size} ranks"):
        list(shard(lambda: [0])())
    assert cores.thread_count == max(1, len(cores.usable_cores()) // size)
    assert all(pool["num_threads"] <= cores.thread_count for pool in threadpoolctl.threadpool_info())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cuda, "_survey", lambda: (2, ""))
        assert fluid.cuda_places() == [fluid.CUDAPlace(0)] and fluid.CUDAPlace(0).get_device_id() == rank() % 2


def _train_until(end):
    """Saves on every step, until the last rank meets its end."""
    exe, program, _ = trainer()
    for step in range(10**6):
        exe.run(program, batch(step))
        if IS_LAST and step == 3:
            end()
        fluid.io.save_persistables(exe, FOLDER / "last")


def killed():
    _train_until(lambda: os.kill(os.getpid(), signal.SIGKILL))


def crashes():
    _train_until(lambda: 1 / 0)


def exits():
    _train_until(sys.exit)


def places_on_each_rank():
    """The last rank splits its batch over one more place than the others."""
    fluid.default_startup_program().random_seed = 1
    exe, program, loss = trainer()
    start = state()
    program.with_data_parallel(loss.name, places=[support.PLACE] * (4 if IS_LAST else 2))
    for step in range(2):
        exe.run(program, batch(step), [loss])
    assert_alike(together := state())
    for name, array in start.items():
        put(name, array)
    for step in range(2):
        exe.run(feed=batch(step, range(world_size())))
    for name, array in state().items():
        np.testing.assert_allclose(together[name], array, atol=1e-4)


def changes_from_outside():
    exe, program, _ = trainer()
    exe.run(program, batch(0))
    if rank() == 0:
        put("table", np.full((WORDS, 3), 9, np.float32))
    exe.run(program, batch(1))
    assert_alike(state())
    assert get("table").min() > 8
    exe.run(fluid.default_startup_program())  # each rank draws other weights
    exe.run(program, batch(0))
    assert_alike(state())


def messages_in_pieces():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(collectives, "MESSAGE_LIMIT", 24)
        dense_gradients()


def children():
    code = "import graphcore.fluid as f; print(f.distributed.world_size(), f.distributed.all_gather(7))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "1 [7]\n"
    if not (child := os.fork()):
        try:
            all_gather("from a child")
        except RuntimeError as error:
            os._exit("forked" not in str(error))
        os._exit(1)
    assert os.waitpid(child, 0)[1] == 0 and all_gather(rank()) == list(range(world_size()))


def resumes():
    """Adam's powers count the steps, so files from different steps would disagree."""
    exe, program, _ = trainer()
    fluid.io.load_persistables(exe, FOLDER / "last")
    (power,) = {np.float32(array.item()).round(4) for name, array in state().items() if "beta1_pow" in name}
    assert round(np.log(power) / np.log(0.9)) - 1 in (3, 4)
    exe.run(program, batch(0))


if __name__ == "__main__":
    if sys.argv[1] == "standin":
        import standin

        cuda.import_cupy = lambda: standin.cupy
    if sys.argv[1] != "cpu":
        support.PLACE = fluid.CUDAPlace(0)
    for scenario in sys.argv[3:]:
        with fresh():
            globals()[scenario]()
        os.write(1, f"{scenario}\n".encode())

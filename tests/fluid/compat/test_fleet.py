"""Collective fleet, alone and on two ranks of this machine."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from graphcore.fluid.incubate.fleet.base import role_maker
from graphcore.fluid.incubate.fleet.collective import Collective, DistributedStrategy, TrainStatus
from support import get, started

from graphcore import fluid

pytestmark = pytest.mark.cpu_only


@pytest.fixture
def fleet(monkeypatch):
    monkeypatch.setattr(os, "environ", dict(os.environ))  # a role maker writes to it
    return Collective()


def minimized(fleet, **settings):
    fleet.init(role_maker.PaddleCloudRoleMaker(is_collective=True))
    weight = fluid.layers.create_parameter([1], "float32", "w", default_initializer=fluid.initializer.Constant(0))
    strategy = DistributedStrategy()
    for name, setting in settings.items():
        setattr(strategy, name, setting)
    fleet.distributed_optimizer(fluid.optimizer.SGD(1), strategy).minimize(weight * 2)
    return started()


@pytest.mark.parametrize("settings", [{}, {"fuse_all_reduce_ops": True, "nccl_comm_num": 2}, {"mode": "collective"}])
def test_it_trains_alone(fleet, settings):
    minimized(fleet, **settings).run(fleet.main_program)
    assert get("w") == -2
    assert (fleet.worker_index(), fleet.worker_num(), fleet.is_first_worker()) == (0, 1, True)
    assert (os.environ["PADDLE_TRAINER_ID"], os.environ["PADDLE_TRAINERS_NUM"]) == ("0", "1")


def test_the_latest_checkpoint_is_loaded_and_kept(fleet, tmp_path):
    exe = minimized(fleet)
    assert fleet.load_check_point(exe, tmp_path / "none", 0) is None
    for epoch in range(11):
        exe.run(fleet.main_program)
        fleet.save_check_point(exe, tmp_path, TrainStatus(epoch), remain_all_checkpoint=epoch < 10)
    exe.run(fleet.startup_program)
    assert fleet.load_check_point(exe, tmp_path, 0) == TrainStatus(10)
    assert get("w") == -22
    assert os.listdir(tmp_path) == ["__paddle_fleet_checkpoint__.10"]


def test_a_model_that_is_not_for_deployment_is_saved_whole(fleet, tmp_path):
    exe, weight = minimized(fleet), fluid.framework._get_var("w")
    fleet.save_inference_model(exe, tmp_path, [], [weight], export_for_deployment=False)
    assert (tmp_path / "__model__.main_program").exists()


def test_a_parallel_executor_takes_fleets_strategy(fleet):
    minimized(fleet)
    fluid.ParallelExecutor(False, build_strategy=DistributedStrategy()).run([])
    assert get("w") == -2


def test_a_worker_without_its_fellows_is_refused(fleet):
    with pytest.raises(fluid.EnforceNotMet, match="worker 1 of 2, but it is MPI rank 0 of 1"):
        fleet.init(role_maker.UserDefinedCollectiveRoleMaker(1, ["127.0.0.1:1", "127.0.0.1:2"]))
    os.environ["PADDLE_TRAINERS_NUM"] = "4"
    with pytest.raises(fluid.EnforceNotMet, match="mpiexec -n 4"):
        minimized(fleet)


def test_what_would_change_results_is_refused(fleet):
    with pytest.raises(NotImplementedError, match="parameter servers"):
        fleet.init(role_maker.PaddleCloudRoleMaker())
    with pytest.raises(NotImplementedError, match="use_amp"):
        minimized(fleet, use_amp=True)


def test_launched_ranks_train_one_model_on_a_dataset(tmp_path):
    pytest.importorskip("mpi4py")
    (tmp_path / "a.txt").write_text("2 1 0\n2 2 0\n2 4 0\n")
    (tmp_path / "b.txt").write_text("2 0 8\n")
    launcher = [
        sys.executable,
        "-m",
        "graphcore",
        "run",
        "-m",
        "paddle.distributed.launch",
        "--selected_gpus=0,1",
        "--log_dir",
        tmp_path,
    ]
    command = [*launcher, Path(__file__).with_name("fleet_worker.py"), tmp_path]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, env=os.environ | {"MPIEXEC_TIMEOUT": "200"})
    logs = [(tmp_path / f"workerlog.{rank}").read_text() for rank in range(2)]
    assert done.returncode == 0, logs
    # One step until the short share runs out, and after the shuffle two, which see every sample.
    np.testing.assert_array_equal([log.split() for log in logs], [[str(-0.5 - 3.5), str(-4.0 - 4.0)]] * 2)


def test_recomputing_gives_the_same_step(fleet):
    fleet.init()
    weight = fluid.layers.create_parameter([1], "float32", "w", default_initializer=fluid.initializer.Constant(1))
    strategy, kept = DistributedStrategy(), fluid.layers.square(weight * 2)
    strategy.forward_recompute, strategy.recompute_checkpoints = True, [kept]
    fleet.distributed_optimizer(fluid.optimizer.SGD(1), strategy).minimize(kept * 3)
    started().run(fleet.main_program)
    assert get("w") == 1 - 24

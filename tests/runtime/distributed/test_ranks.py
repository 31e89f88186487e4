"""Data-parallel training, with real MPI between processes on this machine. The checks are in scenarios.py."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support.launching import mpiexec

from graphcore import fluid
from graphcore_runtime.distributed import launchers

SCENARIOS = Path(__file__).with_name("scenarios.py")
EXAMPLES = Path(__file__).parents[3] / "examples"


@pytest.fixture
def launch(request, tmp_path):
    def run(ranks, *scenarios, succeeds=True):
        done = mpiexec(ranks, SCENARIOS, request.config.option.place, tmp_path, *scenarios)
        assert (done.returncode == 0) == succeeds, done.stderr
        assert not succeeds or sorted(done.stdout.split()) == sorted(scenarios * ranks)
        return done

    return run


@pytest.mark.parametrize("ranks", [2, pytest.param(3, marks=pytest.mark.cpu_only)])
def test_ranks_reach_the_weights_of_one_process(launch, ranks):
    launch(
        ranks,
        "dense_gradients",
        "sparse_gradients",
        "summed_gradients",
        "gradients_of_gradients",
        "places_on_each_rank",
        "messages_in_pieces",
        "changes_from_outside",
    )


def test_a_step_that_fails_on_one_rank_fails_on_all(launch):
    launch(3, "bad_input", "out_of_step", "data_runs_out", "unsafe_programs")


@pytest.mark.cpu_only
def test_ranks_share_statistics_checkpoints_batches_and_cores(launch):
    launch(2, "statistics_and_dropout", "checkpoints", "shards_and_cores", "children")


@pytest.mark.cpu_only
def test_a_killed_rank_ends_the_job_and_leaves_a_whole_checkpoint(launch):
    launch(2, "killed", succeeds=False)
    launch(1, "resumes")


@pytest.mark.cpu_only
@pytest.mark.parametrize(
    ("ending", "message"), [("crashes", "ZeroDivisionError"), ("exits", "rank 1 has reached the end of its script")]
)
def test_a_rank_that_stops_early_ends_the_job(launch, ending, message):
    assert message in launch(2, ending, succeeds=False).stderr


@pytest.mark.cpu_only
def test_a_rank_that_crashes_before_it_joins_ends_the_job():
    done = mpiexec(2, "-c", "import os, graphcore.fluid as f; 1 / int(os.environ['PMI_RANK']); f.distributed.rank()")
    assert done.returncode and "ZeroDivisionError" in done.stderr


@pytest.mark.cpu_only
def test_a_rank_that_exits_before_it_joins_leaves_nobody_waiting():
    code = (
        "import os, sys, graphcore.fluid as f; int(os.environ['PMI_RANK']) and sys.exit(); f.distributed.all_gather(1)"
    )
    assert "rank 1 has reached the end of its script" in mpiexec(2, "-c", code).stderr


@pytest.mark.cpu_only
def test_the_image_example_runs_on_two_ranks_and_reports_once(tmp_path):
    labels = np.arange(257) % 2
    images = np.random.default_rng(0).standard_normal((257, 1, 4, 4)) + labels[:, None, None, None]
    np.savez(tmp_path / "images.npz", images=images, labels=labels)
    options = ["--block", "conv", "--train", tmp_path / "images.npz", "--epochs", 30]
    done = mpiexec(2, EXAMPLES / "classify_images.py", *options)
    (accuracy,) = re.findall(r"^accuracy (.*)", done.stdout, re.MULTILINE)
    assert done.returncode == 0 and float(accuracy) > 85, done.stderr


@pytest.mark.cpu_only
def test_the_tagger_runs_on_two_ranks_even_if_one_gets_no_sentence(tmp_path):
    (corpus := tmp_path / "corpus.txt").write_text("He PRP\npaid VBD\n\n" * 64 + "paid VBD\n")
    options = ["--model", "linear", "--train", corpus, "--test", corpus, "--save", tmp_path / "tagger.npz"]
    done = mpiexec(2, EXAMPLES / "tag_sequences.py", *options)
    assert done.returncode == 0 and done.stdout.count("accuracy 100.00") == 1, done.stderr
    assert sorted(path.name for path in tmp_path.iterdir()) == ["corpus.txt", "tagger.npz"]


ALONE = """
import sys, graphcore.fluid as fluid
loss = fluid.layers.mean(fluid.layers.fc(fluid.data("x", [None, 1]), 1))
fluid.optimizer.SGD(0.1).minimize(loss)
exe = fluid.Executor()
exe.run(fluid.default_startup_program())
exe.run(fluid.CompiledProgram(fluid.default_main_program()).with_data_parallel(loss.name), {"x": [[1.0]]})
print(fluid.distributed.rank(), fluid.distributed.world_size(), "mpi4py" in sys.modules)
"""


@pytest.mark.cpu_only
def test_mpi_is_loaded_only_under_a_launcher_and_is_then_required():
    def run(prefix, **variables):
        command = [sys.executable, "-c", prefix + ALONE]
        return subprocess.run(command, capture_output=True, text=True, env=os.environ | variables)

    assert run("").stdout == "0 1 False\n"
    lacking = run("import sys; sys.modules['mpi4py'] = None", PMI_SIZE="2")
    assert lacking.returncode and "pip install 'graphcore-fluid[mpi]'" in lacking.stderr


@pytest.mark.cpu_only
@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ({"PMIX_RANK": "0", "PMIX_NAMESPACE": "job"}, "does not speak the launcher's PMIx"),
        ({"OMPI_COMM_WORLD_SIZE": "4"}, "4 ranks were started, but MPI sees 1"),
        ({"PMI_SIZE": "2", "PMI_RANK": "0", "PMI_FD": "99"}, "no connection to the launcher"),
    ],
)
def test_a_job_that_cannot_be_joined_is_an_error(variables, message):
    pytest.importorskip("mpi4py")
    command = [sys.executable, "-c", "from graphcore_runtime.distributed.ranks import world; world()"]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | variables)
    assert done.returncode and message in done.stderr


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({"PMIX_RANK": "3"}, True),
        ({"PMIX_RANK": "0", "SLURM_STEP_NUM_TASKS": "1"}, False),
        ({"SLURM_STEP_NUM_TASKS": "4"}, False),
        ({"OMPI_COMM_WORLD_SIZE": "2", "GRAPHCORE_RANK_PROCESS": "1 another launch"}, True),
    ],
)
def test_which_environments_are_those_of_a_rank(monkeypatch, variables, expected):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert launchers.is_rank() == expected


def test_a_lone_rank_has_everything():
    assert list(fluid.distributed.shard(lambda: "abc")()) == ["a", "b", "c"]
    assert fluid.distributed.all_gather("mine") == ["mine"]
    with pytest.raises(NotImplementedError, match="mpiexec -n 2"):
        fluid.CompiledProgram(fluid.Program(), fluid.BuildStrategy(num_trainers=2))

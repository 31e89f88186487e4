"""The library on other people's machines: containers, odd installs, and beside their own use of threads."""

import importlib
import os
import threading
import zipfile
from pathlib import Path

import numpy as np
import pytest
import threadpoolctl
from support import get, started
from support.scripts import run_script

from graphcore import fluid
from graphcore.fluid import layers
from graphcore_ops.cpu.tables import cores, threads

pytestmark = pytest.mark.cpu_only

SUM = """
    assert exe.run(feed=ones(3, 4), fetch_list=[layers.reduce_sum(fluid.data("x", [None, 4]))])[0] == 12
"""


@pytest.mark.parametrize(
    ("files", "variables", "count"),
    [
        ({"cgroup": "0::/", "cpu.max": "200000 100000"}, {}, 2),
        ({"cgroup": "0::/", "cpu.max": "max 100000"}, {}, 64),
        ({"cgroup": "0::/pod/box", "pod/cpu.max": "250000 100000", "pod/box/cpu.max": "max 100000"}, {}, 3),
        (
            {
                "cgroup": "3:cpu,cpuacct:/box",
                "cpu,cpuacct/cpu.cfs_quota_us": "50",
                "cpu,cpuacct/cpu.cfs_period_us": "100",
            },
            {},
            1,
        ),
        ({"cgroup": "3:cpu:/", "cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100"}, {}, 64),
        ({}, {"OMP_NUM_THREADS": "4,2"}, 4),
        ({}, {"OMP_NUM_THREADS": "4", "GRAPHCORE_NUM_THREADS": "6"}, 6),
    ],
)
def test_the_pool_follows_quotas_and_settings(monkeypatch, tmp_path, files, variables, count):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(cores, "_CGROUPS", tmp_path)
    monkeypatch.setattr(cores, "_MEMBERSHIPS", tmp_path / "cgroup")
    monkeypatch.setattr(cores, "usable_cores", lambda: set(range(64)))
    for name in ("OMP_NUM_THREADS", "GRAPHCORE_NUM_THREADS"):
        monkeypatch.setenv(name, variables.get(name, ""))
    assert cores.default_thread_count() == count


@pytest.mark.parametrize(("callers", "depth"), [(2, 2100), (3, 3000)])
def test_serving_from_several_threads_leaves_the_users_blas_as_it_was(callers, depth):
    def counts():
        return [pool["num_threads"] for pool in threadpoolctl.threadpool_info() if pool["user_api"] == "blas"]

    def serve():
        for _ in range(10):
            exe.run(program, {"x": np.ones((64, depth), "float32")}, [out], scope=scope)
        done.wait()

    out, exe, before = layers.fc(fluid.data("x", [None, depth]), 300), started(), counts()
    program, scope, done = fluid.default_main_program(), fluid.global_scope(), threading.Barrier(callers)
    for _ in range(3):
        servers = [threading.Thread(target=serve) for _ in range(callers)]
        [each.start() for each in servers], [each.join() for each in servers]
        assert counts() == before


def test_each_task_runs_once_however_many_threads_claim(monkeypatch):
    monkeypatch.setattr(cores, "thread_count", 5)
    monkeypatch.setattr(threads, "WORK_PER_TASK", 1)
    counter = layers.create_global_var([1000], 0, "float32", True, name="counter")
    layers.increment(counter)
    exe = started()
    for _ in range(2000):
        exe.run()
    assert (get("counter") == 2000).all()


def test_the_library_runs_from_a_zip_file(tmp_path):
    with zipfile.ZipFile(tmp_path / "library.zip", "w") as archive:
        for name in ("graphcore", "graphcore_ops", "graphcore_runtime"):
            folder = Path(importlib.import_module(name).__file__).parent
            for path in folder.rglob("*.py"):
                archive.write(path, path.relative_to(folder.parent))
    run_script(tmp_path, SUM + "    assert 'library.zip' in fluid.__file__", PYTHONPATH=tmp_path / "library.zip")


def test_the_users_settings_for_numba_do_not_reach_our_kernels(tmp_path):
    script = SUM + "    assert 'numba' not in sys.modules"
    run_script(tmp_path, script, NUMBA_DISABLE_JIT="1", GRAPHCORE_CACHE=tmp_path)


def test_a_program_with_no_python_to_start_compiles_by_itself(tmp_path):
    script = "    sys.frozen = True" + SUM + "    assert 'numba' in sys.modules"
    done = run_script(
        tmp_path, script, "import logging; logging.basicConfig(level=logging.DEBUG)", GRAPHCORE_CACHE=tmp_path
    )
    assert done.stderr.count("\n") < 20


def test_a_full_cache_disk_gathers_no_scraps(tmp_path):
    run_script(tmp_path, "    resource.setrlimit(resource.RLIMIT_FSIZE, (64, 64))" + SUM, GRAPHCORE_CACHE="cache")
    assert not list(tmp_path.glob("cache/*"))


def test_a_user_without_a_home_gets_no_folder_named_tilde(tmp_path):
    homeless = "    import pwd\n    pwd.getpwuid = {}.__getitem__"
    run_script(tmp_path, homeless + SUM, HOME=None, XDG_CACHE_HOME=None, GRAPHCORE_CACHE=None)
    assert not os.listdir(tmp_path)

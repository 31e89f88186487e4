"""Start a script once for each GPU of this machine, as the ranks of one MPI job, with Paddle's variables set."""

import argparse
import os
import shutil
import sys
import sysconfig

from graphcore.fluid import get_cuda_device_count


def launch() -> None:
    parser = argparse.ArgumentParser(prog="paddle.distributed.launch", description=__doc__)
    parser.add_argument("--selected_gpus", help="such as 0,1: a rank for each, even if the script uses the CPU")
    parser.add_argument("--log_dir", help="write each rank's output to workerlog.RANK in this folder")
    parser.add_argument("--cluster_node_ips", default="127.0.0.1", help="one address; for several machines use mpiexec")
    parser.add_argument("--started_port", type=int, default=6170, help="only names the endpoints; none is opened")
    parser.add_argument("--use_paddlecloud", action="store_true", help="refused")
    for name in ("--node_ip", "--print_config", "--log_level"):
        parser.add_argument(name, help="has no effect")
    parser.add_argument("script")
    parser.add_argument("arguments", nargs=argparse.REMAINDER)
    options = parser.parse_args()
    if options.use_paddlecloud or "," in options.cluster_node_ips:
        parser.error("it starts ranks on this machine only; for several machines, use `mpiexec -hosts`")
    gpus = options.selected_gpus.split(",") if options.selected_gpus else []
    count = len(gpus) or get_cuda_device_count() or 1
    endpoints = [f"127.0.0.1:{options.started_port + rank}" for rank in range(count)]
    # `CUDAPlace(0)` is the rank's own GPU among those that are visible.
    os.environ.update(
        PADDLE_TRAINERS_NUM=str(count), PADDLE_TRAINER_ENDPOINTS=",".join(endpoints), FLAGS_selected_gpus="0"
    )
    if gpus:
        os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(gpus)
    if not (mpiexec := shutil.which("mpiexec", path=sysconfig.get_path("scripts")) or shutil.which("mpiexec")):
        parser.error("there is no mpiexec; pip install 'graphcore-fluid[mpi]'")
    if options.log_dir:
        os.makedirs(options.log_dir, exist_ok=True)
    command = [mpiexec]
    for rank, endpoint in enumerate(endpoints):
        command += [":"] * bool(rank) + ["-n", "1", "env", f"PADDLE_TRAINER_ID={rank}"]
        command.append(f"PADDLE_CURRENT_ENDPOINT={endpoint}")
        if options.log_dir:
            command += ["sh", "-c", 'exec "$@" >"$0" 2>&1', os.path.join(options.log_dir, f"workerlog.{rank}")]
        command += [sys.executable, "-u", "-m", "graphcore", "run", options.script, *options.arguments]
    os.execv(mpiexec, command)


if __name__ == "__main__":
    launch()

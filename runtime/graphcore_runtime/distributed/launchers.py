"""Tells from the environment whether this process is a rank of an MPI job, and joins that job."""

import importlib
import os
import stat
from typing import Any

# Where launchers put the number of ranks: MPICH's, Intel's and Slurm's PMI, then Open MPI's.
_SIZES = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE")
# PMIx, which `srun --mpi=pmix` speaks, gives a rank but no size. Slurm has a variable of its own for that.
_PMIX_RANK, _SLURM_SIZE = "PMIX_RANK", "SLURM_STEP_NUM_TASKS"
# A rank's children inherit all these, so the rank notes here which process they were meant for.
_OWNER = "GRAPHCORE_RANK_PROCESS"


def _launch() -> str:
    """What tells this launch from one that the rank may start itself."""
    names = (*_SIZES, _PMIX_RANK, "PMIX_NAMESPACE", "PMI_RANK", "PMI_FD", "PMI_PORT")
    return ",".join(os.environ.get(name, "") for name in names)


def _stated_size() -> int | None:
    sizes = filter(None, map(os.environ.get, (*_SIZES, _SLURM_SIZE) if _PMIX_RANK in os.environ else _SIZES))
    return next(map(int, sizes), None)


def is_rank() -> bool:
    """Whether a launcher started this very process, and perhaps others with it."""
    size = _stated_size()
    if size == 1 or (size is None and _PMIX_RANK not in os.environ):
        return False
    process, _, launch = os.environ.get(_OWNER, "").partition(" ")
    return launch != _launch() or process == str(os.getpid())


if is_rank():
    os.environ[_OWNER] = f"{os.getpid()} {_launch()}"


def join() -> Any:
    """mpi4py's `MPI`, once all ranks have called this. A job that cannot be joined is an error, never a lone rank."""
    size = _stated_size()
    started = f"{size} ranks were started" if size else "this process was started through PMIx"
    try:
        mpi = _load()
    except (ImportError, RuntimeError) as error:  # the latter if it finds no MPI library
        install = "pip install 'graphcore-fluid[mpi]'"
        raise RuntimeError(f"{started}, but MPI cannot be loaded ({error}); {install}") from None
    if not mpi.Is_initialized():
        if obstacle := _obstacle(mpi):
            raise RuntimeError(f"{started}, but {obstacle}")
        mpi.Init_thread()
    seen = mpi.COMM_WORLD.size
    if seen != (size or seen) or int(os.environ.get(_PMIX_RANK, 0)) >= seen:
        raise RuntimeError(f"{started}, but MPI sees {seen}; use the mpiexec of the MPI library that mpi4py loads")
    return mpi


def _load() -> Any:
    """Loads the library without starting it, since a start that fails ends the process."""
    options = importlib.import_module("mpi4py").rc
    options.initialize, options.finalize = False, True
    return importlib.import_module("mpi4py.MPI")


def _obstacle(mpi: Any) -> str | None:
    if os.environ.keys() & {_PMIX_RANK, "PMIX_NAMESPACE"} and "pypi.org/p/mpich" in mpi.Get_library_version():
        return (
            "the MPICH that pip installed does not speak the launcher's PMIx; use MPICH's own mpiexec or"
            " `srun --mpi=pmi2`, or `pip uninstall mpich` so that mpi4py loads the launcher's MPI"
        )
    if (descriptor := os.environ.get("PMI_FD")) and not _is_socket(int(descriptor)):
        return "this process has no connection to the launcher; start it directly, or unset PMI_SIZE to run it alone"
    return None


def _is_socket(descriptor: int) -> bool:
    try:
        return stat.S_ISSOCK(os.fstat(descriptor).st_mode)
    except OSError:
        return False

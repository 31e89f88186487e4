"""Time and memory for each op. While it is on, ops are not fused, so that each can be measured alone."""

import contextlib
import dataclasses
import json
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from graphcore.errors import shorten, unsupported
from graphcore.fluid._layer_call import require_choice
from graphcore.formats.folders import PathLike
from graphcore.lowering import instruments
from graphcore.program.operator import Operator
from graphcore.tables import table
from graphcore_runtime.execute.observing import Span

__all__ = ["cuda_profiler", "profiler", "reset_profiler", "start_profiler", "stop_profiler"]

_spans: list[Span] = []


def _record(span: Span) -> None:
    _spans.append(span)


@dataclasses.dataclass
class _Tally:
    op: Operator
    # In milliseconds and bytes, one for each call.
    times: list[float] = dataclasses.field(default_factory=list)
    sizes: list[int] = dataclasses.field(default_factory=list)


_ORDERS: dict[str, Callable[[Sequence[float]], float]] = {
    "default": lambda times: 0,
    "calls": len,
    "total": sum,
    "max": max,
    "min": min,
    "ave": lambda times: sum(times) / len(times),
}


def start_profiler(state: str, tracer_option: str = "Default") -> None:
    """Start measuring the runs of all threads. Each op is timed on its own place, whatever `state` says."""
    require_choice("profiler", "state", state, ["CPU", "GPU", "All"])
    require_choice("profiler", "tracer_option", tracer_option, ["Default", "OpDetail", "AllOpDetail"])
    if not instruments.active.observer:
        reset_profiler()
        instruments.active = instruments.active._replace(observer=_record)


def reset_profiler() -> None:
    """Forget what has been measured so far, such as first runs, which load and compile kernels."""
    _spans.clear()


def stop_profiler(sorted_key: str | None = None, profile_path: PathLike | None = "/tmp/profile") -> None:
    """Stop measuring, print a table of the ops, and write a Chrome trace unless `profile_path` is None.

    The table is in the order the ops ran, or sorted by "calls", "total", "max", "min" or "ave".
    """
    require_choice("profiler", "sorted_key", sorted_key, [None, *_ORDERS])
    if not instruments.active.observer:
        return
    instruments.active = instruments.active._replace(observer=None)
    spans = sorted(_spans, key=lambda span: span.start)
    reset_profiler()
    print(_report(spans, _ORDERS[sorted_key or "default"]))
    if profile_path:
        Path(profile_path).write_text(json.dumps({"traceEvents": list(map(_event, spans))}))


@contextlib.contextmanager
def profiler(
    state: str,
    sorted_key: str | None = None,
    profile_path: PathLike | None = "/tmp/profile",
    tracer_option: str = "Default",
) -> Iterator[None]:
    """`start_profiler` before the block, and `stop_profiler` after it, even if it fails."""
    require_choice("profiler", "sorted_key", sorted_key, [None, *_ORDERS])
    start_profiler(state, tracer_option)
    try:
        yield
    finally:
        stop_profiler(sorted_key, profile_path)


def cuda_profiler(output_file: PathLike, output_mode: str | None = None, config: Sequence[str] | None = None) -> Any:
    """Refused: it drove a command-line profiler that CUDA no longer has. Use `profiler`, or run under Nsight."""
    raise unsupported("cuda_profiler, unlike fluid.profiler.profiler,")


def _report(spans: list[Span], order: Callable[[Sequence[float]], float]) -> str:
    tallies: dict[Operator, _Tally] = {}
    for span in spans:
        tally = tallies.setdefault(span.origin, _Tally(span.origin))
        if not (span.resumes and tally.times):
            tally.times.append(0)
            tally.sizes.append(0)
        tally.times[-1] += span.duration / 1e6
        tally.sizes[-1] += span.new_bytes
    total = sum(sum(tally.times) for op, tally in tallies.items() if not op.block.idx)  # a loop includes its body
    rows = [_row(tally, total) for tally in sorted(tallies.values(), key=lambda tally: -order(tally.times))]
    header = ["op", "output", "calls", "total ms", "share", "min ms", "ave ms", "max ms", "new KiB", "built at"]
    return f"Profile: {len(rows)} ops took {total:.3f} ms\n{table(header, rows, numeric=range(2, 9))}"


def _row(tally: _Tally, total: float) -> list[object]:
    op, times = tally.op, tally.times
    spread = [f"{_ORDERS[key](times):.3f}" for key in ("min", "ave", "max")]
    site = str(op.site).removeprefix(os.getcwd() + os.sep)
    costs = [len(times), f"{sum(times):.3f}", f"{sum(times) / (total or 1):.1%}", *spread]
    return [op.type, shorten(op.main_output, 40), *costs, f"{max(tally.sizes) / 1024:.1f}", site]


def _event(span: Span) -> dict[str, Any]:
    """A complete event of the Trace Event Format, whose times are in microseconds."""
    op = span.origin
    details = {"output": op.main_output, "new bytes": span.new_bytes, "built at": str(op.site)}
    when = {"ts": span.start / 1e3, "dur": span.duration / 1e3, "pid": os.getpid(), "tid": span.thread}
    return {"name": op.type, "cat": op.role.name.lower(), "ph": "X", **when, "args": details}

"""A guard holds in its own thread, and the main thread's also in threads that have none."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import fresh

from graphcore import fluid
from graphcore.program import names

GUARDS = pytest.mark.parametrize(
    ("guard", "make", "current"),
    [
        (fluid.scope_guard, fluid.Scope, fluid.global_scope),
        (fluid.program_guard, fluid.Program, fluid.default_main_program),
        (lambda startup: fluid.program_guard(fluid.Program(), startup), fluid.Program, fluid.default_startup_program),
        (fluid.unique_name.guard, fluid.unique_name.UniqueNameGenerator, names.current),
    ],
)


@GUARDS
def test_guards_that_overlap_in_two_threads_keep_apart(guard, make, current):
    home, (first, second) = current(), (make(), make())
    with ThreadPoolExecutor(1) as one, ThreadPoolExecutor(1) as other:
        blocks = [(one, guard(first)), (other, guard(second))]
        for thread, block in blocks:
            thread.submit(block.__enter__).result()
        assert [one.submit(current).result(), other.submit(current).result(), current()] == [first, second, home]
        for thread, block in blocks:
            thread.submit(block.__exit__, None, None, None).result()
        assert one.submit(current).result() is other.submit(current).result() is current() is home


@GUARDS
def test_a_thread_without_a_guard_follows_the_main_thread(guard, make, current):
    def visit():
        with guard(make()):
            pass
        return current()

    with ThreadPoolExecutor(1) as thread:
        assert thread.submit(visit).result() is current()
        with guard(inner := make()):
            assert thread.submit(visit).result() is inner
        assert thread.submit(visit).result() is current()


def test_threads_build_and_run_models_side_by_side():
    together = threading.Barrier(2, timeout=60)

    def build_and_run(value):
        with fresh():
            together.wait()
            variable, exe = fluid.layers.create_global_var([1], value, "float32", True), fluid.Executor()
            exe.run(fluid.default_startup_program())
            together.wait()
            return variable.name, exe.run(fetch_list=[variable])[0].item()

    with ThreadPoolExecutor(2) as threads:
        (name, one), (same_name, two) = threads.map(build_and_run, [1.0, 2.0])
    assert (name, one, two) == (same_name, 1, 2)

import itertools
import os
import threading

import pytest

from fastgpu_airflow.agent.parallel import THREADS, Workers


def test_tasks_run_side_by_side():
    barrier, arrived = threading.Barrier(THREADS, timeout=60), []

    Workers().run([lambda: arrived.append(barrier.wait())] * THREADS)

    assert sorted(arrived) == list(range(THREADS))


def test_the_first_failure_ends_an_endless_supply_and_is_raised():
    with pytest.raises(ZeroDivisionError):
        Workers().run(itertools.chain([lambda: 1 / 0], itertools.repeat(lambda: None)))


def test_workers_on_one_core_leave_their_caller_free():
    before, seen = os.sched_getaffinity(0), set()

    Workers(4, one_core=True).run([lambda: seen.update(os.sched_getaffinity(0))] * 20)

    assert (len(seen), os.sched_getaffinity(0)) == (1, before)

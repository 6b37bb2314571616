import itertools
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

import time

import pytest

from fastgpu_airflow.agent.deadlines import Deadlines

TIMING = {"lease_margin": 600, "last_upload": 90}


@pytest.mark.parametrize(
    ("lease", "reclaim", "warned", "stop"),
    [
        (1000, None, False, None),
        (800, None, True, None),
        (500, None, True, "lease_ended"),
        (7200, 300, True, None),
        (7200, 60, True, "reclaimed"),
    ],
)
def test_the_job_is_warned_first_and_stopped_in_time_to_save(tmp_path, lease, reclaim, warned, stop):
    deadlines = Deadlines(tmp_path / "notice")
    deadlines.lease_ends, deadlines.reclaim_at = time.time() + lease, reclaim and time.time() + reclaim
    assert deadlines.check(None, TIMING) == stop
    assert (tmp_path / "notice").exists() == warned


def test_a_renewed_lease_takes_its_warning_back_but_not_that_of_a_peer_s_reclaim(tmp_path):
    deadlines = Deadlines(tmp_path / "notice")
    for outcome, stays in (("lease_ended", False), ("reclaimed", True)):
        deadlines.warn(outcome)
        deadlines.check(None, TIMING)
        assert (tmp_path / "notice").exists() == stays


@pytest.mark.parametrize(
    ("code", "echo", "heeded"), [(1, False, True), (1, True, False), (137, False, False)]
)
def test_a_failure_after_a_warning_is_put_down_to_it(tmp_path, code, echo, heeded):
    deadlines, ending = Deadlines(tmp_path / "notice"), {"outcome": "failed", "code": code, "echo": echo}
    assert deadlines.explain(ending) == ending
    deadlines.warn("reclaimed")
    assert deadlines.explain(ending) == {**ending, "outcome": "reclaimed", "heeded_notice": heeded}


@pytest.mark.parametrize(
    ("grant", "warned", "stop"), [(600, False, None), (400, True, None), (250, True, "lease_ended")]
)
def test_a_grant_ends_the_job_too_but_not_while_its_keys_await_renewal(tmp_path, grant, warned, stop):
    """Keys are renewed with 900 seconds left, and a round of tending may be minutes late."""
    deadlines = Deadlines(tmp_path / "notice")
    deadlines.lease_ends, deadlines.grant_ends = time.time() + 7200, time.time() + grant
    assert deadlines.check(None, TIMING) == stop
    assert (tmp_path / "notice").exists() == warned

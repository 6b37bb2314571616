"""Clearing each of the group's tasks."""

import pytest

from tests.scheduler.dag_run import CLUSTER, GATED_JOB, holding_replies

pytestmark = [pytest.mark.side_by_side, pytest.mark.usefixtures("trigger"), pytest.mark.timeout(1200)]


def test_clearing_steps_under_way_keeps_the_nodes_and_runs_the_job_once(cloud, trigger):
    setup = "touch ~/setting-up; until [ -e ~/set-up ]; do sleep 0.5; done"
    with holding_replies(cloud, "ecs.gn6i-c4g1.xlarge") as cluster:
        run = trigger("impatient", cluster=cluster, job={"command": GATED_JOB, "setup": setup})
        run.until(lambda: run.nodes)
        run.clear("provision")
        run.until(lambda: run.task("provision")["try_number"] == 2)
    run.until(lambda: any((node.root_path / "root/setting-up").exists() for node in run.nodes))
    run.until_state("stage", "deferred")
    run.clear("stage")
    run.until(lambda: run.task("stage")["try_number"] == 2)
    run.open_gate("set-up")
    run.open_gate()

    assert run.ending() == "success"
    assert "1 node(s) ready" in run.trigger_log()
    assert run.attempts() == ["succeeded"]
    assert (len(run.history), run.leaks()) == (1, [])


def test_clearing_while_the_job_runs_restarts_it_and_never_doubles_it(trigger):
    run = trigger("group", cluster=CLUSTER, job={"command": GATED_JOB})

    for attempt, task in enumerate(["wait", "launch"], start=1):
        run.until_deferred(attempt)
        run.clear(task)
    run.until_running(attempt=3)
    run.open_gate()

    assert run.ending() == "success"
    assert run.attempts() == ["cancelled", "cancelled", "succeeded"]
    assert (len(run.history), run.leaks()) == (1, [])


def test_clearing_a_finished_run_trains_again_only_from_an_early_step(trigger):
    run = trigger("group", cluster=CLUSTER, job={"command": "hostname > $FASTGPU_OUTPUT_DIR/host"})
    assert run.ending() == "success"
    first = run.manifest()

    for task in ("release", "upload"):
        run.clear(task)
        assert run.ending() == "success"
        assert (run.task(task)["try_number"], run.manifest(), len(run.history)) == (2, first, 1)
    run.clear("prepare")

    assert run.ending() == "success"
    assert (run.manifest()["repeat"], run.manifest("_previous/1/")) == (1, first)
    assert (len(run.history), run.leaks()) == (2, [])


def test_clearing_the_provisioning_alone_leaves_no_node_and_keeps_the_result(trigger):
    run = trigger("group", cluster=CLUSTER, job={"command": "true"})
    assert run.ending() == "success"
    first = run.manifest()

    run.clear("provision", downstream=False)

    assert run.ending() == "failed"
    assert run.errors("release")[0].endswith("the job never started")
    assert run.task("release")["start_date"] > run.task("provision")["end_date"]
    assert (run.manifest(), len(run.history), run.leaks()) == (first, 2, [])

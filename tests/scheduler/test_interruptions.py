"""People and timeouts that stop a run, and workers and nodes that die."""

import os
import signal

import pytest

from tests.scheduler.dag_run import CLUSTER, GATED_JOB, holding_replies

pytestmark = [pytest.mark.side_by_side, pytest.mark.usefixtures("trigger"), pytest.mark.timeout(1200)]


@pytest.mark.parametrize("dag_id", ["group", "blocking"])
def test_marking_the_sensor_failed_stops_the_job_and_saves_its_output(trigger, dag_id):
    """airflow 36090, 40338"""
    run = trigger(dag_id, cluster=CLUSTER, job={"command": GATED_JOB})
    run.until_running()
    run.until_state("wait", "deferred" if dag_id == "group" else "running")

    run.mark_failed("wait")

    assert run.ending() == "failed"
    assert (run.attempts(), run.stored("attempt")) == (["cancelled"], b"1\n")
    assert (len(run.history), run.leaks()) == (1, [])


def test_marking_the_run_failed_while_the_cloud_creates_its_nodes_leaves_none(cloud, trigger):
    """skypilot 4410, airflow 60903"""
    with holding_replies(cloud, "ecs.gn7i-c32g1.16xlarge") as cluster:
        run = trigger("group", cluster=cluster, job={"command": GATED_JOB})
        run.until(lambda: run.nodes)

        run.mark_failed()

        assert run.ending() == "failed"
    assert run.states()["launch"] in ("skipped", "upstream_failed")
    assert (len(run.history), run.leaks()) == (1, [])


def test_execution_timeout_stops_a_job_whose_task_is_deferred(trigger):
    run = trigger("task_timeout", cluster=CLUSTER, job={"command": GATED_JOB})
    run.until_deferred()

    assert run.ending() == "failed"
    assert run.errors("wait") == ["the task timed out, so the job was stopped"]
    assert (run.attempts(), len(run.history), run.leaks()) == (["cancelled"], 1, [])


def test_the_retry_of_a_killed_worker_finds_the_same_job(trigger):
    run = trigger("blocking", cluster=CLUSTER, job={"command": GATED_JOB})
    run.until_running()
    run.until_state("wait", "running")

    os.kill(run.task("wait")["pid"], signal.SIGKILL)
    run.until(lambda: run.task("wait")["try_number"] == 2)
    run.open_gate()

    assert run.ending() == "success"
    assert "the gate has opened" in run.log("wait")
    assert run.trigger_log() == ""
    assert (run.attempts(), len(run.history), run.leaks()) == (["succeeded"], 1, [])


def test_a_hand_made_chain_replaces_a_reclaimed_node(cloud, trigger):
    run = trigger("by_hand", cluster={**CLUSTER, "nodes": 2, "spot": True}, job={"command": GATED_JOB})
    run.until_deferred(nodes=2)

    cloud.reclaim(run.nodes[1].id, notice=0)
    run.until_running(attempt=2, nodes=2)
    run.open_gate()

    assert run.ending() == "success"
    assert run.attempts()[1:] == ["succeeded"]
    assert (run.task("wait")["try_number"], len(run.history), run.leaks()) == (1, 3, [])


def test_one_member_of_a_mapped_group_recovers_and_the_other_is_undisturbed(cloud, trigger):
    command = 'echo "$RATE" | tee ~/rate > "$FASTGPU_OUTPUT_DIR/rate"' + GATED_JOB
    run = trigger("mapped", cluster={**CLUSTER, "spot": True}, job={"command": command})
    run.until_running(nodes=2)
    (victim,) = (node for node in run.nodes if (node.root_path / "root/rate").read_text() == "0.2\n")

    cloud.reclaim(victim.id, notice=0)
    run.until_running(attempt=2)
    run.open_gate()

    assert run.ending() == "success"
    assert (run.stored("0/rate"), run.stored("1/rate")) == (b"0.1\n", b"0.2\n")
    assert (run.attempts("0/"), run.attempts("1/")[1:]) == (["succeeded"], ["succeeded"])
    assert (len(run.history), run.leaks()) == (3, [])

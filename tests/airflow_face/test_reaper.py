import pytest
from airflow.sdk.exceptions import AirflowRuntimeError, ErrorType
from airflow.sdk.execution_time.comms import ErrorResponse

from fastgpu_airflow import ReapClustersOperator
from fastgpu_airflow.specs.run import Run


@pytest.fixture
def reap(hook, context, handle):
    """Runs the reaper on one cluster, and returns the names that it gives back."""

    def reap(origin=(("dag_id", "d"), ("run_id", "r"))):
        run = Run.parse({**handle, "origin": {"deployment": "here", **dict(origin)}})
        hook.reap.side_effect = lambda has_ended, *_: [run.name] if has_ended(run) else []
        return ReapClustersOperator(task_id="reap").execute(context)

    return reap


def refusal(status):
    return AirflowRuntimeError(
        ErrorResponse(error=ErrorType.API_SERVER_ERROR, detail={"status_code": status})
    )


@pytest.mark.parametrize(
    ("state", "reaped"), [("queued", []), ("running", []), ("success", ["a-run"]), ("failed", ["a-run"])]
)
def test_only_a_run_that_has_ended_is_reaped(reap, context, state, reaped):
    context["ti"].get_dagrun_state.return_value = state

    assert reap() == reaped
    context["ti"].get_dagrun_state.assert_called_once_with("d", "r")


def test_a_deleted_run_has_ended(reap, context):
    context["ti"].get_dagrun_state.side_effect = refusal(404)

    assert reap() == ["a-run"]


def test_a_run_that_airflow_cannot_tell_about_is_not_taken_for_ended(reap, context):
    context["ti"].get_dagrun_state.side_effect = refusal(503)

    with pytest.raises(AirflowRuntimeError):
        reap()


def test_a_run_of_the_command_is_left_alone(reap):
    assert reap(origin=()) == []


@pytest.mark.parametrize(("text", "dry_run"), [("True", True), ("False", False)])
def test_templated_arguments_may_come_as_text(hook, context, text, dry_run):
    ReapClustersOperator(task_id="reap", outputs="oss://b/my runs/", dry_run=text).execute(context)

    assert hook.reap.call_args.args[1:] == (["oss://b/my runs/"], dry_run)

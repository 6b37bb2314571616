import pytest
from airflow.sdk import DAG
from airflow.sdk.exceptions import AirflowFailException, AirflowSkipException

from fastgpu_airflow import (
    LaunchTrainingOperator,
    ProvisionClusterOperator,
    ReleaseClusterOperator,
    UploadArtifactsOperator,
)
from fastgpu_airflow.specs.errors import TransientError

FAILED = {"outcome": "failed", "message": "rank 1 exited with code 7"}


def at_the_end_of_a_chain(context, **xcoms):
    with DAG("d"):
        provision = ProvisionClusterOperator(task_id="provision", cluster={"gpus": "A10"})
        launch = LaunchTrainingOperator(task_id="launch", run=provision.output)
        upload = UploadArtifactsOperator(task_id="upload", run=launch.output)
        release = ReleaseClusterOperator(task_id="release", run=upload.output)
    context["ti"].task = release
    context["ti"].xcom_pull.side_effect = lambda task_ids, default, **_: xcoms.get(task_ids, default)
    release.render_template_fields(context)
    return release


def test_it_releases_the_run_whatever_became_of_the_tasks_before_it(hook, context, handle):
    task = ReleaseClusterOperator(task_id="release", run=handle)

    assert task.execute(context) == handle
    assert hook.release.call_args[0][0].handle() == handle
    assert task.trigger_rule == "all_done"


def test_a_release_that_the_cloud_has_not_confirmed_is_retried(hook, context, handle):
    hook.release.side_effect = TransientError("still there")

    with pytest.raises(TransientError):
        ReleaseClusterOperator(task_id="release", run=handle).execute(context)


def test_it_takes_the_fullest_handle_that_the_chain_left(hook, context, handle):
    first = {name: handle[name] for name in ("name", "origin", "cluster")}

    at_the_end_of_a_chain(context, provision=first).execute(context)
    at_the_end_of_a_chain(context, provision=first, launch=handle, upload={"files": 3}).execute(context)

    assert [call.args[0].handle() for call in hook.release.call_args_list] == [first, handle]


def test_it_is_skipped_if_the_chain_was(hook, context):
    with pytest.raises(AirflowSkipException):
        at_the_end_of_a_chain(context).execute(context)

    hook.release.assert_not_called()


@pytest.mark.parametrize(("manifest", "cause"), [(FAILED, "code 7"), (None, "the job never started")])
def test_it_does_not_hide_a_job_that_did_not_succeed(hook, context, handle, manifest, cause):
    hook.release.return_value = manifest
    task = ReleaseClusterOperator(task_id="release", run=handle).as_teardown(on_failure_fail_dagrun=True)

    with pytest.raises(AirflowFailException, match=f"No node is left.*{cause}"):
        task.execute(context)


@pytest.mark.parametrize("has_started", [True, False])
def test_it_does_not_hide_an_earlier_task_that_failed(hook, context, handle, has_started):
    context["ti"].get_ti_count.return_value = 1
    task = at_the_end_of_a_chain(context, provision=handle if has_started else None)

    with pytest.raises(AirflowFailException, match="an earlier task failed"):
        task.execute(context)

    assert hook.release.called == has_started


def test_a_teardown_that_airflow_does_not_count_has_nothing_to_hide(hook, context, handle):
    hook.release.return_value = FAILED

    assert ReleaseClusterOperator(task_id="release", run=handle).as_teardown().execute(context) == handle


def test_being_killed_does_not_interrupt_it(hook, handle):
    ReleaseClusterOperator(task_id="release", run=handle).on_kill()

    hook.interrupt.assert_not_called()

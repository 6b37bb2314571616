"""Releasing clusters whose DAG run ended without its teardown."""

from collections.abc import Sequence
from functools import cached_property
from http import HTTPStatus
from typing import TYPE_CHECKING, Any

from airflow.sdk import BaseOperator
from airflow.sdk.exceptions import AirflowRuntimeError

from fastgpu_airflow.hooks.fastgpu import FastGPUHook
from fastgpu_airflow.operators.retries import no_pointless_retries
from fastgpu_airflow.specs.run import DEFAULT_CONN_ID, Run

if TYPE_CHECKING:
    from airflow.sdk import Context


class ReapClustersOperator(BaseOperator):
    """Save and release this deployment's clusters whose runs have ended. Returns their names.

    :param outputs: Folders to search for runs whose nodes expired before their result was committed.
    :param dry_run: Only say what would be released.
    """

    template_fields: Sequence[str] = ("conn_id", "outputs", "only_report")

    def __init__(
        self,
        *,
        conn_id: str = DEFAULT_CONN_ID,
        outputs: Sequence[str] = (),
        dry_run: bool | str = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.conn_id = conn_id
        self.outputs = outputs
        # `dry_run` is a method of every operator.
        self.only_report = dry_run

    @cached_property
    def hook(self) -> FastGPUHook:
        return FastGPUHook(self.conn_id)

    def execute(self, context: "Context") -> list[str]:
        def has_ended(run: Run) -> bool:
            if not (run.origin.dag_id and run.origin.run_id):
                return False
            try:
                state = context["ti"].get_dagrun_state(run.origin.dag_id, run.origin.run_id)
            except AirflowRuntimeError as error:
                if (error.error.detail or {}).get("status_code") == HTTPStatus.NOT_FOUND:
                    return True  # Someone deleted the run.
                raise
            return state in ("success", "failed")

        # Templates give text unless the DAG renders them as native objects.
        outputs = [self.outputs] if isinstance(self.outputs, str) else self.outputs
        dry_run = str(self.only_report).lower() not in ("false", "0", "")
        with no_pointless_retries():
            return self.hook.reap(has_ended, outputs, dry_run)

"""Waiting for the job, and bringing it back after faults."""

from typing import TYPE_CHECKING, Any, NoReturn

from airflow.sdk import BaseSensorOperator
from airflow.sdk.exceptions import AirflowSensorTimeout, AirflowSkipException

from fastgpu_airflow.operators.base import RunOperator
from fastgpu_airflow.specs.run import Run

if TYPE_CHECKING:
    from airflow.sdk import Context

_YEAR = 365 * 86400


class TrainingCompletionSensor(RunOperator, BaseSensorOperator):
    """Stream every rank's log until the job has succeeded, and fail with the rank and cause if it does not.

    After a machine fault it replaces the lost nodes, restores the checkpoint and starts the job again.
    Nodes push their news, so `poke_interval` and `mode` play no part. At `timeout` the job is stopped.
    """

    patience = 5

    def __init__(self, *, timeout: Any = _YEAR, retries: int = 5, **kwargs: Any) -> None:
        super().__init__(timeout=timeout, retries=retries, **kwargs)
        self._watching: tuple[Run, int] | None = None

    def perform(self, run: Run, context: "Context") -> None:
        while attempt := self.hook.launch(run):
            self._watching = run, attempt
            self.wait_for("watch", run, attempt)
        self._watching = None

    def time_limit(self) -> float:
        return min(float(self.timeout), super().time_limit() or _YEAR)

    def time_out(self, run: Run, attempt: int | None) -> NoReturn:
        self.on_kill()
        raise (AirflowSkipException if self.soft_fail else AirflowSensorTimeout)(
            "timed out; the job was stopped"
        )

    def on_kill(self) -> None:
        super().on_kill()
        if self._watching:
            self.hook.stop(*self._watching)

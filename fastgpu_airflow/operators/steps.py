"""The steps of a run, apart from the sensor. `RunOperator` describes their arguments."""

from typing import TYPE_CHECKING, Any

from fastgpu_airflow.operators.base import RunOperator
from fastgpu_airflow.specs.errors import ConfigError
from fastgpu_airflow.specs.run import Run

if TYPE_CHECKING:
    from airflow.sdk import Context


class PrepareRunOperator(RunOperator):
    """Name the run and check it. It creates nothing, so it makes a setup task that cannot fail half way."""

    def new_run(self, context: "Context") -> dict[str, Any]:
        return {**super().new_run(context), "eager": True}

    def perform(self, run: Run, context: "Context") -> None:
        run.require_job()
        if run.output is None:
            raise ConfigError("output: Field required")
        self.hook.prepare(run)


class ProvisionClusterOperator(RunOperator):
    """Get all of the cluster's nodes or none. Ready means that SSH answers and every GPU is listed."""

    patience = 120

    def perform(self, run: Run, context: "Context") -> None:
        if self.run is None:
            self.hook.prepare(run)
        self.wait_for("provision", run)


class StageDatasetOperator(RunOperator):
    """Put the inputs on every node. Given the job, also its code, and run its `setup` meanwhile."""

    patience = 60

    def perform(self, run: Run, context: "Context") -> None:
        self.wait_for("stage", run)


class LaunchTrainingOperator(RunOperator):
    """Start the job on all nodes, detached. If it is running already, nothing happens."""

    def perform(self, run: Run, context: "Context") -> None:
        self.hook.launch(run)


class UploadArtifactsOperator(RunOperator):
    """Save what is left and write the manifest. Returns a summary: output, outcome, phases, cost and sizes.

    It runs after a failure too, and then fails once the result is committed.
    """

    def __init__(self, *, trigger_rule: str = "all_done_min_one_success", **kwargs: Any) -> None:
        super().__init__(trigger_rule=trigger_rule, **kwargs)

    def perform(self, run: Run, context: "Context") -> dict[str, Any]:
        return self.hook.upload(run)


class ReleaseClusterOperator(RunOperator):
    """Give the nodes back, after saving whatever they still hold. It succeeds once the cloud confirms."""

    def __init__(self, *, trigger_rule: str = "all_done", retries: int = 5, **kwargs: Any) -> None:
        super().__init__(trigger_rule=trigger_rule, retries=retries, **kwargs)

    def execute(self, context: "Context") -> Any:
        if self.run is None:
            self.log.info("No run was started, so there is nothing to release")
            return None
        return super().execute(context)

    def perform(self, run: Run, context: "Context") -> None:
        self.hook.release(run)

    def on_kill(self) -> None:
        """Carry on for as long as the process lives."""

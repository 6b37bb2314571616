"""Save and release clusters whose DAG run has ended without its teardown, as after a `dagrun_timeout`.

It leaves alone live runs, other Airflow deployments' clusters and machines that FastGPU did not create.
"""

from airflow.sdk import DAG, Param

from fastgpu_airflow import ReapClustersOperator

with DAG(
    "fastgpu_reaper",
    doc_md=__doc__,
    tags=["fastgpu"],
    schedule="*/10 * * * *",
    max_active_runs=1,
    render_template_as_native_obj=True,
    params={
        "outputs": Param([], type=["array", "null"], description="Folders to search for uncommitted runs."),
        "dry_run": Param(False, type="boolean", description="Only say what would be released."),
    },
) as dag:
    ReapClustersOperator(task_id="reap", outputs="{{ params.outputs or [] }}", dry_run="{{ params.dry_run }}")

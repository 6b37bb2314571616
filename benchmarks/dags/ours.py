"""The task group with its default settings. Each run's conf gives its fields."""

from airflow.sdk import DAG

from fastgpu_airflow import TrainingTaskGroup

with DAG("ours", render_template_as_native_obj=True):
    TrainingTaskGroup(
        "train",
        cluster="{{ dag_run.conf.cluster }}",
        job="{{ dag_run.conf.job }}",
        inputs="{{ dag_run.conf.inputs }}",
        output="{{ dag_run.conf.output }}",
    )

"""`drop`."""

import asyncio

from fastgpu_airflow.cli import report
from fastgpu_airflow.cli.access import CommandAccess
from fastgpu_airflow.clouds.base import ANY_DEPLOYMENT
from fastgpu_airflow.lifecycle import keeping
from fastgpu_airflow.lifecycle.session import Controller
from fastgpu_airflow.specs.cluster import Cluster
from fastgpu_airflow.specs.run import Run


def drop(cluster: str, hosts: str | None, local: bool) -> int:
    async def work() -> int:
        async with controller.session(run) as session:
            return await keeping.drop(session)

    where = {"cloud": "ssh", "hosts": hosts} if hosts else {"cloud": "local" if local else "alibaba"}
    described = Cluster.parse({**where, "name": cluster, "instance_type": "any"})
    run = Run.parse({"name": "drop", "origin": {"deployment": ANY_DEPLOYMENT}, "cluster": described})
    controller = Controller(CommandAccess(), report.console_log())
    if count := asyncio.run(work()):
        controller.log.info("Deleted %d node(s) that were kept as %s", count, cluster)
    else:
        controller.log.info(
            "Nothing is kept as %s on %s. Nodes that a run holds stay", cluster, where["cloud"]
        )
    return 0

"""ECS for your own tasks, through the client that runs use."""

import asyncio
from typing import Any

from fastgpu_airflow.hooks.base import AccountHook
from fastgpu_airflow.specs.timing import Timing


class EcsHook(AccountHook):
    def call(self, action: str, **parameters: Any) -> dict[str, Any]:
        """Any ECS action, by the API's own names, in the connection's region. Throttling is retried."""
        from fastgpu_airflow.clouds.alibaba.api import Api

        return asyncio.run(Api.ecs(self.account(), Timing()).call(action, **parameters))

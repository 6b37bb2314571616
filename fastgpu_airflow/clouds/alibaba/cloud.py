"""One run's cluster on ECS. Its tags are all the state there is."""

import base64
import hashlib
import json
import secrets
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from fastgpu_airflow.accounts import Access
from fastgpu_airflow.accounts.alibaba import AlibabaAccount
from fastgpu_airflow.agent.wire import Json
from fastgpu_airflow.clouds.alibaba import instances
from fastgpu_airflow.clouds.alibaba.api import Api, rows, tag_list
from fastgpu_airflow.clouds.alibaba.catalogue import Catalogue, spot_strategy
from fastgpu_airflow.clouds.alibaba.network import Network
from fastgpu_airflow.clouds.alibaba.permissions import missing_permissions
from fastgpu_airflow.clouds.base import Node, Offer, Parking, Process
from fastgpu_airflow.clouds.keys import ClusterKeys, derive_secret
from fastgpu_airflow.specs.errors import (
    ConfigError,
    FastGPUError,
    NoCapacityError,
    PermanentError,
    TransientError,
    UnreachableError,
)
from fastgpu_airflow.specs.run import Run
from fastgpu_airflow.specs.timing import Timing
from fastgpu_airflow.waiting import ticks, together

_GONE = r"InvalidInstanceIds?\.NotFound|InvalidInstance\.NotFound|InvalidResourceId\.NotFound|NoSuchResource"
_BUSY = r"IncorrectInstanceStatus.*"
_BATCH = 50


class AlibabaCloud:
    rents = True
    logs_in = True

    def __init__(self, run: Run, account: AlibabaAccount, access: Access, timing: Timing) -> None:
        self._run, self._account, self._access, self._timing = run, account, access, timing
        self._ecs = Api.ecs(account, timing)
        self._catalogue = Catalogue(self._ecs, run.cluster, account.region)
        self._network = Network(self._ecs, account, timing)
        self._instances: dict[str, dict[str, Any]] = {}
        self._keys: ClusterKeys | None = None
        self.spot_notice = _spot_notice(account.metadata_url) if run.cluster.spot else None

    async def offers(self) -> list[Offer]:
        offers = await self._catalogue.offers(await self._network.zones())
        await self._catalogue.image(offers[0].instance_type)
        return offers

    async def missing_permissions(self) -> list[str]:
        return await missing_permissions(self._ecs)

    async def nodes(self) -> list[Node]:
        tags = {instances.CLUSTER: self._run.name, instances.DEPLOYMENT: self._run.origin.deployment}
        found = await instances.tagged(self._ecs, tags)
        self._instances = {instance["InstanceId"]: instance for instance in found}
        return [instances.to_node(instance) for instance in found]

    async def create(self, offer: Offer, ranks: Sequence[int], expires: float, token: str) -> list[str]:
        cluster, name = self._run.cluster, self._run.name
        placement = await self._network.placement(offer.zone)
        request: dict[str, Any] = {
            "Amount": len(ranks),
            "InstanceType": offer.instance_type,
            "ImageId": await self._catalogue.image(offer.instance_type),
            "VSwitchId": placement.vswitch_id,
            "SecurityGroupId": placement.security_group_id,
            "InstanceChargeType": "PostPaid",
            "SpotStrategy": spot_strategy(offer.spot),
            "AutoReleaseTime": instances.format_time(expires),
            "InstanceName": name,
            "HostNames": [f"{name}-{rank}" for rank in ranks],
            "SystemDisk": {"Category": cluster.system_disk_category, "Size": str(cluster.system_disk_gib)},
            "InternetChargeType": "PayByTraffic",
            "InternetMaxBandwidthOut": 100 if self._account.uses_internet else 0,
            "HttpTokens": "required",
            "UserData": base64.b64encode((await self._cluster_keys(keep=True)).user_data().encode()).decode(),
            "Tag": tag_list(instances.tags_for(self._run, offer)),
        }
        # The service refuses a token that comes back with other parameters, so the token depends on them.
        client_token = hashlib.sha256(json.dumps([token, request]).encode()).hexdigest()
        reply = await self._ecs.call("RunInstances", ClientToken=client_token, **request)
        return rows(reply, "InstanceIdSets.InstanceIdSet")

    async def start_agent(self, node: Node) -> Process:
        instance = self._instances.get(node.id, {})
        public = (
            rows(instance, "PublicIpAddress.IpAddress") if self._account.uses_internet else [node.address]
        )
        if instance.get("Status") != "Running" or not any(public):
            raise UnreachableError(f"{node} is {instance.get('Status', 'gone').lower()}")
        new = not node.holds_results and self._timing.now() - (node.created or 0) < 2 * self._timing.boot + 60
        return await (await self._cluster_keys()).start_agent(
            node, public[0], self._account.ssh_port, new=new
        )

    async def renew(self, nodes: Sequence[Node], expires: float) -> None:
        action, when = "ModifyInstanceAutoReleaseTime", instances.format_time(expires)
        await together(
            self._ecs.call(action, tolerate=_GONE, InstanceId=n.id, AutoReleaseTime=when) for n in nodes
        )

    async def mark_holding_results(self, nodes: Sequence[Node]) -> None:
        await self._tag(nodes, {instances.HOLDS_RESULTS: "true"})

    async def park(self, nodes: Sequence[Node], expires: float) -> None:
        try:
            await self.renew(nodes, expires)
            # One that was shut down from within is still billed, and only a stop through the API ends that.
            billed = [n for n in nodes if self._instances.get(n.id, {}).get("StoppedMode") == "KeepCharging"]
            await self.wake(billed)
        finally:
            await self._drive(nodes, "StopInstances", "Running", "Stopped", StoppedMode="StopCharging")
        now = self._timing.now()
        await together(self._note(n, Parking(n.parking.seconds, now)) for n in nodes if not n.parking.since)

    async def wake(self, nodes: Sequence[Node]) -> None:
        now = self._timing.now()
        await self._drive(nodes, "StartInstances", "Stopped", "Running")
        await together(self._note(n, Parking(n.parking.total(now))) for n in nodes if n.parking.since)

    async def delete(self, nodes: Sequence[Node]) -> None:
        await self._drive(nodes, "DeleteInstances", None, None, Force=True)

    async def forget(self) -> None:
        await self._access.forget_cluster_secret(self._run.name)

    async def close(self) -> None:
        """Each agent's connection closes with its process."""

    async def _tag(self, nodes: Sequence[Node], tags: dict[str, str]) -> None:
        for start in range(0, len(nodes), _BATCH):
            ids = [node.id for node in nodes[start : start + _BATCH]]
            await self._ecs.call("TagResources", ResourceType="instance", ResourceId=ids, Tag=tag_list(tags))

    async def _note(self, node: Node, parking: Parking) -> None:
        """In a tag, since nodes are parked when the store fails. Only the cost estimate depends on it."""
        with suppress(FastGPUError):
            await self._tag([node], instances.parking_tag(parking))

    async def _drive(
        self, nodes: Sequence[Node], action: str, start: str | None, goal: str | None, **parameters: Any
    ) -> None:
        """Ask until each node has the status `goal` or is gone. One that refuses holds up no other."""
        ids, asked = {node.id for node in nodes}, set[str]()
        refusals: dict[str, FastGPUError] = {}
        reason = ""

        async def ask(batch: list[str]) -> None:
            nonlocal reason
            try:
                if await self._ecs.call(action, tolerate=f"{_GONE}|{_BUSY}", InstanceId=batch, **parameters):
                    asked.update(batch)
            except (PermanentError, NoCapacityError) as error:
                refusals.update({batch[0]: error} if len(batch) == 1 else {})
            except TransientError as error:
                reason = f": {error}"

        async for _ in ticks(self._timing.delete, self._timing.poll):
            await self.nodes()
            status = {i: row["Status"] for i, row in self._instances.items() if i in ids - refusals.keys()}
            if not (pending := [i for i in status if status[i] != goal]):
                break
            ready = [i for i in pending if i not in asked and start in (None, status[i])]
            if len(ready) > 1:
                await ask(ready)
            # A single stale or locked instance fails a whole batch.
            await together(ask([i]) for i in ready if i not in asked)
        else:
            raise TransientError(f"{action} has not taken effect on {', '.join(sorted(pending))}{reason}")
        for refusal in refusals.values():
            raise refusal

    async def _cluster_keys(self, keep: bool = False) -> ClusterKeys:
        if self._keys is None or keep:
            secret = await self._access.cluster_secret(self._run.name)
            self._keys = ClusterKeys(secret or await self._make_secret(keep))
        return self._keys

    async def _make_secret(self, keep: bool) -> str:
        """Kept, so that the access key may be rotated; derived, so that a rescue works from anywhere."""
        name, lasting = self._run.name, self._account.lasting_secret
        secret = derive_secret(lasting, name) if lasting else secrets.token_hex(32)
        kept = keep and await self._access.keep_cluster_secret(name, secret)
        if not (kept or lasting):
            raise ConfigError(
                f"with a temporary key, only the Airflow or machine that runs {name} can log in"
            )
        return secret


def _spot_notice(metadata_url: str) -> Json:
    return {
        "token_url": f"{metadata_url}/latest/api/token",
        "token_request": {"X-aliyun-ecs-metadata-token-ttl-seconds": "60"},
        "token_header": "X-aliyun-ecs-metadata-token",
        "url": f"{metadata_url}/latest/meta-data/instance/spot/termination-time",
    }

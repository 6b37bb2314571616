"""The network that nodes join: the user's own, or a VPC that all runs share. Neither costs anything."""

import hashlib
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

from fastgpu_airflow.accounts.alibaba import AlibabaAccount
from fastgpu_airflow.clouds.alibaba.api import Api, rows, tag_list
from fastgpu_airflow.specs.errors import ConfigError, TransientError
from fastgpu_airflow.specs.timing import Timing
from fastgpu_airflow.waiting import ticks

_TAGS = tag_list({"fastgpu-network": "shared"})
# Clear of Docker's 172.17 and of the usual home and office ranges.
_BLOCK = "10.87"


class Placement(NamedTuple):
    vswitch_id: str
    security_group_id: str


class Network:
    def __init__(self, ecs: Api, account: AlibabaAccount, timing: Timing) -> None:
        self._ecs, self._vpc = ecs, Api.vpc(account, timing)
        self._account, self._timing = account, timing

    async def zones(self) -> set[str] | None:
        """The zones that nodes can be put in, or None for any."""
        if self._account.vswitch_ids:
            return set(await self._own_vswitches())
        if not self._account.uses_internet:
            raise ConfigError(
                "SSH could not reach the nodes: set allowed_cidrs (FASTGPU_ALLOWED_CIDRS) to the public "
                "addresses that you connect from, or vswitch_ids (FASTGPU_VSWITCH_IDS) to a network in reach"
            )
        return None

    async def placement(self, zone: str) -> Placement:
        if self._account.vswitch_ids:
            vswitch = (await self._own_vswitches())[zone]
        else:
            vswitch = await self._shared_vswitch(await self._shared_vpc(), zone)
        group = self._account.security_group_id or await self._security_group(vswitch["VpcId"])
        return Placement(vswitch["VSwitchId"], group)

    async def _own_vswitches(self) -> dict[str, dict[str, Any]]:
        by_zone: dict[str, dict[str, Any]] = {}
        for vswitch_id in self._account.vswitch_ids:
            found = await self._vswitches(VSwitchId=vswitch_id)
            if not found:
                raise ConfigError(f"vswitch_ids: {self._account.region} has no vSwitch {vswitch_id!r}")
            by_zone.setdefault(found[0]["ZoneId"], found[0])
        return by_zone

    async def _vswitches(self, **query: str) -> list[dict[str, Any]]:
        return rows(await self._vpc.call("DescribeVSwitches", PageSize=50, **query), "VSwitches.VSwitch")

    async def _vpcs(self, **query: object) -> list[dict[str, Any]]:
        return rows(await self._vpc.call("DescribeVpcs", tolerate=None, PageSize=50, **query), "Vpcs.Vpc")

    async def _shared_vpc(self) -> str:
        vpc = await self._ensure(
            lambda: self._vpcs(Tag=_TAGS),
            self._vpc,
            "CreateVpc",
            VpcName="fastgpu",
            CidrBlock=f"{_BLOCK}.0.0/16",
        )
        return str(vpc["VpcId"])

    async def _shared_vswitch(self, vpc_id: str, zone: str) -> dict[str, Any]:
        # Zone names end in a letter, which gives each a block of its own without any bookkeeping.
        block = f"{_BLOCK}.{ord(zone[-1]) % 32 * 8}.0/21"
        return await self._ensure(
            lambda: self._vswitches(VpcId=vpc_id, ZoneId=zone),
            self._vpc,
            "CreateVSwitch",
            VSwitchName="fastgpu",
            VpcId=vpc_id,
            ZoneId=zone,
            CidrBlock=block,
        )

    async def _security_group(self, vpc_id: str) -> str:
        """One group per set of rules, so that an address taken off the list loses access to new nodes."""
        sources = self._account.allowed_cidrs or [vpc["CidrBlock"] for vpc in await self._vpcs(VpcId=vpc_id)]
        ports = f"{self._account.ssh_port}/{self._account.ssh_port}"
        name = f"fastgpu-{_digest(sources, ports)[:12]}"

        async def find() -> list[dict[str, Any]]:
            query = {"VpcId": vpc_id, "SecurityGroupName": name, "Tag": _TAGS}
            return [
                g
                async for g in self._ecs.pages(
                    "DescribeSecurityGroups", "SecurityGroups.SecurityGroup", **query
                )
            ]

        group = await self._ensure(
            find,
            self._ecs,
            "CreateSecurityGroup",
            VpcId=vpc_id,
            SecurityGroupName=name,
            SecurityGroupType="normal",
        )
        rules = [{"IpProtocol": "TCP", "PortRange": ports, "SourceCidrIp": source} for source in sources]
        await self._ecs.call(
            "AuthorizeSecurityGroup", SecurityGroupId=group["SecurityGroupId"], Permissions=rules
        )
        return str(group["SecurityGroupId"])

    async def _ensure(
        self, find: Callable[[], Awaitable[list[dict[str, Any]]]], api: Api, action: str, **parameters: Any
    ) -> dict[str, Any]:
        """Runs that start together send the same token, and all settle on the oldest match."""
        asked = False
        async for _ in ticks(self._timing.boot, self._timing.poll):
            found = sorted(
                await find(), key=lambda row: (row["CreationTime"], row.get("SecurityGroupId", row["VpcId"]))
            )
            if found and found[0].get("Status", "Available") in ("Available", "Created"):
                return found[0]
            if not found and not asked:
                # With the hour, so that one deleted by hand can be made again.
                token = _digest(action, parameters, self._timing.now() // 3600)
                await api.call(
                    action,
                    tolerate=r"InvalidCidrBlock\.Overlapped",
                    ClientToken=token,
                    Tag=_TAGS,
                    **parameters,
                )
                asked = True
        raise TransientError(f"{action}: the result did not become available")


def _digest(*values: object) -> str:
    return hashlib.sha256(repr(values).encode()).hexdigest()

"""Finding out which ECS actions the identity lacks, without creating or changing anything."""

from typing import Any

from fastgpu_airflow.clouds.alibaba.api import Api, tag_list
from fastgpu_airflow.clouds.alibaba.errors import DENIED
from fastgpu_airflow.specs.cluster import Cluster
from fastgpu_airflow.specs.errors import FastGPUError
from fastgpu_airflow.waiting import together

_NOBODY = "i-fastgpu0permission0check"
# Each is a dry run or aims at something that cannot exist. Any error but a denial counts as allowed.
_PROBES: dict[str, dict[str, Any]] = {
    "DescribeInstances": {"DryRun": True},
    "RunInstances": {"DryRun": True},
    "DeleteInstances": {"DryRun": True, "InstanceId": [_NOBODY]},
    "StopInstances": {"DryRun": True, "InstanceId": [_NOBODY]},
    "StartInstances": {"DryRun": True, "InstanceId": [_NOBODY]},
    "ModifyInstanceAutoReleaseTime": {"InstanceId": _NOBODY},
    "TagResources": {
        "ResourceType": "instance",
        "ResourceId": [_NOBODY],
        "Tag": tag_list({"fastgpu": "check"}),
    },
}
_KEEPING_PROBES: dict[str, dict[str, Any]] = {
    "UntagResources": {"ResourceType": "instance", "ResourceId": [_NOBODY], "TagKey": ["fastgpu"]},
}
_BAKING_PROBES: dict[str, dict[str, Any]] = {
    **_KEEPING_PROBES,
    "CreateImage": {"DryRun": True, "InstanceId": _NOBODY},
    "DeleteImage": {"DryRun": True, "ImageId": "m-fastgpu0permission0check"},
    "DescribeSnapshots": {"DryRun": True},
    "DeleteSnapshot": {"SnapshotId": "s-fastgpu0permission0check"},
}


async def missing_permissions(ecs: Api, cluster: Cluster) -> list[str]:
    probes = _PROBES | (_KEEPING_PROBES if cluster.name else {}) | (_BAKING_PROBES if cluster.bake else {})

    async def is_denied(action: str) -> bool:
        try:
            await ecs.call(action, **probes[action])
        except FastGPUError as error:
            return bool(DENIED.fullmatch(error.code))
        return False

    denied = await together(map(is_denied, probes))
    return [f"ecs:{action}" for action, refused in zip(probes, denied, strict=True) if refused]

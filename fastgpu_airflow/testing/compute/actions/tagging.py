"""Adding and removing tags, which ECS and VPC each do for their own resources."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from ..catalogue import Image
from ..instance import Instance
from ..region import Region, Resource, Snapshot
from ..rpc import ApiError, Params, Reply, missing, not_found
from ..tags import MAX_TAGS, parse_tags

_ResourcesByType = Mapping[str, Iterable[Instance | Resource | Image | Snapshot]]


def tag_ecs_resources(region: Region, params: Params) -> Reply:
    return _tag(params, _ecs_resources(region))


def untag_ecs_resources(region: Region, params: Params) -> Reply:
    return _untag(params, _ecs_resources(region))


def tag_vpc_resources(region: Region, params: Params) -> Reply:
    return _tag(params, _vpc_resources(region))


def untag_vpc_resources(region: Region, params: Params) -> Reply:
    return _untag(params, _vpc_resources(region))


def _ecs_resources(region: Region) -> _ResourcesByType:
    return {
        "instance": region.fleet.listed,
        "securitygroup": region.security_groups.values(),
        "image": [image for image in region.images.values() if image.owner == "self"],
        "snapshot": region.snapshots.values(),
    }


def _vpc_resources(region: Region) -> _ResourcesByType:
    return {"VPC": region.vpcs.values(), "VSWITCH": region.vswitches.values()}


def _tag(params: Params, resources: _ResourcesByType) -> Reply:
    if not (added := parse_tags(params)):
        raise missing("Tag.N")
    targets = _tags_of_targets(params, resources)
    if any(len(tags | added) > MAX_TAGS for tags in targets):
        raise ApiError(400, "OperationDenied.QuotaExceed", "The quota of tags on the resource is exceeded.")
    for tags in targets:
        tags.update(added)
    return {}


def _untag(params: Params, resources: _ResourcesByType) -> Reply:
    keys = params.strings("TagKey", MAX_TAGS)
    for tags in _tags_of_targets(params, resources):
        for key in keys or (list(tags) if params.flag("All") else []):
            tags.pop(key, None)
    return {}


def _tags_of_targets(params: Params, resources: _ResourcesByType) -> list[dict[str, str]]:
    if (resource_type := params.required("ResourceType")) not in resources:
        raise not_found("ResourceType")
    if not (resource_ids := params.strings("ResourceId", 50)):
        raise missing("ResourceId.N")
    tags_by_id = {resource.id: resource.tags for resource in resources[resource_type]}
    if not tags_by_id.keys() >= set(resource_ids):
        raise not_found("ResourceId")
    return [tags_by_id[resource_id] for resource_id in resource_ids]

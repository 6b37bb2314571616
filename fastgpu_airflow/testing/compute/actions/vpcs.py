"""VPCs and vSwitches."""

from __future__ import annotations

from ipaddress import IPv4Network

from ..catalogue import REGION
from ..region import Region, Resource, Vpc, VSwitch
from ..rpc import ApiError, Params, Reply, format_time, invalid, new_id, numbered_page
from ..tags import has_tags, parse_tags, vpc_tags
from . import rules

_RESERVED_BLOCKS = tuple(map(IPv4Network, ("100.64.0.0/10", "127.0.0.0/8", "169.254.0.0/16", "224.0.0.0/4")))
_USUAL_BLOCKS = ("172.16.0.0/12", "10.0.0.0/8", "192.168.0.0/16")


def create_vpc(region: Region, params: Params) -> Reply:
    block = params.get("CidrBlock") or _USUAL_BLOCKS[0]
    cidr = IPv4Network(block) if block in _USUAL_BLOCKS else _parse_cidr(block, longest_prefix=28)
    if any(cidr.overlaps(reserved) for reserved in _RESERVED_BLOCKS):
        raise invalid("CidrBlock", "InvalidCidrBlock.Malformed")
    if len(region.vpcs) >= region.quotas.vpcs:
        raise ApiError(400, "QuotaExceeded.Vpc", "VPC quota exceeded.")
    now = region.clock.now()
    vpc = Vpc(
        id=new_id("vpc"),
        name=params.get("VpcName", ""),
        description=params.get("Description", ""),
        tags=parse_tags(params),
        created_at=now,
        cidr=cidr,
        available_at=now + region.delays.network,
    )
    params.stop_if_dry_run()
    region.vpcs[vpc.id] = vpc
    return {"VpcId": vpc.id, "VRouterId": new_id("vrt"), "RouteTableId": new_id("vtb")}


def describe_vpcs(region: Region, params: Params) -> Reply:
    params.stop_if_dry_run()
    wanted_ids = params["VpcId"].split(",") if params.get("VpcId") else region.vpcs
    found = [
        {
            "VpcId": vpc.id,
            "VpcName": vpc.name,
            "RegionId": REGION,
            "VSwitchIds": {"VSwitchId": [vswitch.id for vswitch in _vswitches_in(region, vpc)]},
            **_describe_network(region, vpc),
        }
        for vpc in region.vpcs.values()
        if vpc.id in wanted_ids and _is_wanted(params, vpc, "VpcName")
    ]
    page, paging = numbered_page(params, found, 50)
    return {"Vpcs": {"Vpc": page}, **paging}


def delete_vpc(region: Region, params: Params) -> Reply:
    vpc = _available_vpc(region, params, "InvalidVpcID.NotFound")
    if _vswitches_in(region, vpc):
        raise ApiError(400, "DependencyViolation.VSwitch", "The VPC still holds a vSwitch.")
    if any(group.vpc_id == vpc.id for group in region.security_groups.values()):
        raise ApiError(400, "DependencyViolation.SecurityGroup", "The VPC still holds a security group.")
    params.stop_if_dry_run()
    del region.vpcs[vpc.id]
    return {}


def create_vswitch(region: Region, params: Params) -> Reply:
    vpc, zone = _available_vpc(region, params), rules.zone(params)
    cidr = _parse_cidr(params.required("CidrBlock"), longest_prefix=29)
    if not cidr.subnet_of(vpc.cidr):
        raise invalid("CidrBlock")
    siblings = _vswitches_in(region, vpc)
    if not all(map(region.is_available, siblings)):
        raise ApiError(400, "OperationConflict", "Another vSwitch in the VPC is being created or deleted.")
    if any(cidr.overlaps(sibling.cidr) for sibling in siblings):
        raise ApiError(400, "InvalidCidrBlock.Overlapped", "The CIDR block overlaps that of another vSwitch.")
    if len(siblings) >= region.quotas.vswitches_per_vpc:
        raise ApiError(400, "QuotaExceeded.VSwitch", "VSwitch quota exceeded.")
    now = region.clock.now()
    vswitch = VSwitch(
        id=new_id("vsw"),
        name=params.get("VSwitchName", ""),
        description=params.get("Description", ""),
        tags=parse_tags(params),
        created_at=now,
        vpc_id=vpc.id,
        zone=zone,
        cidr=cidr,
        available_at=now + region.delays.network,
    )
    region.vswitches[vswitch.id] = vswitch
    return {"VSwitchId": vswitch.id}


def describe_vswitches(region: Region, params: Params) -> Reply:
    params.stop_if_dry_run()
    described = [
        {
            "VSwitchId": vswitch.id,
            "VSwitchName": vswitch.name,
            "VpcId": vswitch.vpc_id,
            "ZoneId": vswitch.zone,
            "AvailableIpAddressCount": region.free_addresses(vswitch),
            **_describe_network(region, vswitch),
        }
        for vswitch in region.vswitches.values()
        if _is_wanted(params, vswitch, "VSwitchName")
    ]
    found = [each for each in described if params.matches(each, "VSwitchId", "VpcId", "ZoneId")]
    page, paging = numbered_page(params, found, 50)
    return {"VSwitches": {"VSwitch": page}, **paging}


def delete_vswitch(region: Region, params: Params) -> Reply:
    vswitch = region.vswitch(params.required("VSwitchId"))
    if not region.is_available(vswitch):
        raise ApiError(400, "IncorrectVSwitchStatus", "The vSwitch's status does not support this operation.")
    if any(instance.vswitch_id == vswitch.id for instance in region.fleet.present):
        raise ApiError(400, "DependencyViolation", "The vSwitch still holds an instance.")
    if not all(map(region.is_available, _vswitches_in(region, region.vpc(vswitch.vpc_id)))):
        raise ApiError(400, "OperationDenied.OtherSubnetProcessing", "Another vSwitch in the VPC is busy.")
    params.stop_if_dry_run()
    vswitch.gone_at = region.clock.now() + region.delays.network
    return {}


def _parse_cidr(block: str, longest_prefix: int) -> IPv4Network:
    try:
        cidr = IPv4Network(block)
    except ValueError:
        raise invalid("CidrBlock", "InvalidCidrBlock.Malformed") from None
    if not 16 <= cidr.prefixlen <= longest_prefix:
        raise invalid("CidrBlock", "InvalidCidrBlock.MaskLength")
    return cidr


def _available_vpc(region: Region, params: Params, code_if_absent: str | None = None) -> Vpc:
    vpc = region.vpc(params.required("VpcId"), code_if_absent)
    if not region.is_available(vpc):
        raise ApiError(400, "IncorrectVpcStatus", "The VPC's status does not support this operation.")
    return vpc


def _vswitches_in(region: Region, vpc: Vpc) -> list[VSwitch]:
    return [vswitch for vswitch in region.vswitches.values() if vswitch.vpc_id == vpc.id]


def _is_wanted(params: Params, network: Resource, name_filter: str) -> bool:
    # The emulated account has no default VPC.
    is_named = params.get(name_filter, "") in ("", network.name)
    return is_named and has_tags(params, network.tags) and not params.flag("IsDefault")


def _describe_network(region: Region, network: Vpc | VSwitch) -> Reply:
    return {
        "Status": "Available" if region.is_available(network) else "Pending",
        "CidrBlock": str(network.cidr),
        "Description": network.description,
        "CreationTime": format_time(network.created_at),
        "IsDefault": False,
        **vpc_tags(network.tags),
    }

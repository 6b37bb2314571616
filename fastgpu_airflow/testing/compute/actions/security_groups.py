"""Security groups and their inbound rules."""

from __future__ import annotations

import re
from ipaddress import IPv4Network

from ..catalogue import REGION
from ..region import Region, Rule, SecurityGroup
from ..rpc import ApiError, Params, Reply, either_page, format_time, invalid, missing, new_id, token_page
from ..tags import ecs_tags, has_tags, parse_tags

_NAME = re.compile(r"[^\W\d_][\w:.-]{1,127}")


def create(region: Region, params: Params) -> Reply:
    vpc = region.vpc(params.required("VpcId"))
    if not region.is_available(vpc):
        raise ApiError(400, "IncorrectVpcStatus", "The VPC's status does not support this operation.")
    if (name := params.get("SecurityGroupName", "")) and not _NAME.fullmatch(name):
        raise invalid("SecurityGroupName", "InvalidSecurityGroupName.Malformed")
    if len(region.security_groups) >= region.quotas.security_groups:
        raise ApiError(403, "QuotaExceed.SecurityGroup", "The maximum number of security groups is reached.")
    group_type = params.choice("SecurityGroupType", "normal", "enterprise")
    group = SecurityGroup(
        id=new_id("sg"),
        name=name,
        description=params.get("Description", ""),
        tags=parse_tags(params),
        created_at=region.clock.now(),
        vpc_id=vpc.id,
        type=group_type,
        inner_access_policy="Accept" if group_type == "normal" else "Drop",
    )
    region.security_groups[group.id] = group
    return {"SecurityGroupId": group.id}


def authorize(region: Region, params: Params) -> Reply:
    group = _group(region, params)
    rules = list(dict.fromkeys([*group.rules, *_parse_rules(region, params)]))
    if len(rules) > region.quotas.rules_per_group:
        raise ApiError(
            403, "AuthorizationLimitExceed", "The limit of rules in the security group is reached."
        )
    group.rules = rules
    return {}


def revoke(region: Region, params: Params) -> Reply:
    group = _group(region, params)
    if rule_ids := params.strings("SecurityGroupRuleId", 100):
        if not set(rule_ids) <= {rule.id for rule in group.rules}:
            raise invalid("SecurityGroupRuleId", "InvalidSecurityGroupRuleId.NotFound")
        revoked = [rule for rule in group.rules if rule.id in rule_ids]
    else:
        revoked = _parse_rules(region, params)
    group.rules = [rule for rule in group.rules if rule not in revoked]
    return {}


def modify_policy(region: Region, params: Params) -> Reply:
    group = _group(region, params)
    policy = params.required("InnerAccessPolicy").capitalize()
    if policy not in {"Accept", "Drop"} or group.type == "enterprise":
        raise invalid("InnerAccessPolicy")
    group.inner_access_policy = policy
    return {}


def describe(region: Region, params: Params) -> Reply:
    params.stop_if_dry_run()
    filters = ("SecurityGroupId", "SecurityGroupName", "SecurityGroupType", "VpcId")
    found = [
        _describe_group(group)
        for group in region.security_groups.values()
        if params.matches(_describe_group(group), *filters)
        and params.admits("SecurityGroupIds", [group.id])
        and has_tags(params, group.tags)
    ]
    page, paging = either_page(params, found, 50)
    return {"RegionId": REGION, "SecurityGroups": {"SecurityGroup": page}, **paging}


def describe_attribute(region: Region, params: Params) -> Reply:
    group = _group(region, params)
    rules = [] if params.choice("Direction", "all", "ingress", "egress") == "egress" else group.rules
    page, paging = token_page(params, rules, params.integer("MaxResults", 500, 10, 1000))
    return {
        "RegionId": REGION,
        "SecurityGroupId": group.id,
        "SecurityGroupName": group.name,
        "Description": group.description,
        "VpcId": group.vpc_id,
        "InnerAccessPolicy": group.inner_access_policy,
        "Permissions": {"Permission": [_describe_rule(rule) for rule in page]},
        **paging,
    }


def delete(region: Region, params: Params) -> Reply:
    group = _group(region, params)
    others = (other for other in region.security_groups.values() if other is not group)
    has_members = any(group.id in instance.security_group_ids for instance in region.fleet.present)
    if has_members or any(rule.source_group_id == group.id for other in others for rule in other.rules):
        raise ApiError(
            403, "DependencyViolation", "An instance or another group depends on the security group."
        )
    del region.security_groups[group.id]
    return {}


def _group(region: Region, params: Params) -> SecurityGroup:
    return region.security_group(params.required("SecurityGroupId"))


def _parse_rules(region: Region, params: Params) -> list[Rule]:
    # The older form of the call gives one rule at the top level.
    return [_parse_rule(region, permission) for permission in params.records("Permissions", 100) or [params]]


def _parse_rule(region: Region, permission: Params) -> Rule:
    protocol, port_range = permission.required("IpProtocol").upper(), permission.required("PortRange")
    if protocol not in {"TCP", "UDP", "ICMP", "GRE", "ALL"}:
        raise invalid("IpProtocol", "InvalidIpProtocol.Malformed")
    if not _ports_suit(protocol, port_range):
        raise invalid("PortRange", "InvalidIpProtocol.Malformed")
    cidr, group_id = permission.get("SourceCidrIp", ""), permission.get("SourceGroupId", "")
    if group_id:
        region.security_group(group_id)
    elif not cidr:
        raise missing("SourceCidrIp")
    try:
        IPv4Network(cidr or 0, strict=False)
    except ValueError:
        raise invalid("SourceCidrIp", "InvalidSourceCidrIp.Malformed") from None
    if (policy := (permission.get("Policy") or "accept").capitalize()) not in {"Accept", "Drop"}:
        raise invalid("Policy", "InvalidPolicy.Malformed")
    priority = permission.integer("Priority", 1, 1, 100, "InvalidPriority.Malformed")
    description = permission.get("Description", "")
    return Rule(protocol, port_range, cidr, group_id, policy, priority, new_id("sgr"), description)


def _ports_suit(protocol: str, port_range: str) -> bool:
    if protocol not in {"TCP", "UDP"}:
        return port_range == "-1/-1"
    ports = re.fullmatch(r"(\d+)/(\d+)", port_range)
    return ports is not None and 1 <= int(ports[1]) <= int(ports[2]) <= 65535


def _describe_group(group: SecurityGroup) -> Reply:
    return {
        "SecurityGroupId": group.id,
        "SecurityGroupName": group.name,
        "SecurityGroupType": group.type,
        "Description": group.description,
        "VpcId": group.vpc_id,
        "CreationTime": format_time(group.created_at),
        **ecs_tags(group.tags),
    }


def _describe_rule(rule: Rule) -> Reply:
    return {
        "SecurityGroupRuleId": rule.id,
        "Direction": "ingress",
        "NicType": "intranet",
        "IpProtocol": rule.protocol,
        "PortRange": rule.port_range,
        "SourceCidrIp": rule.source_cidr,
        "SourceGroupId": rule.source_group_id,
        "Policy": rule.policy,
        "Priority": str(rule.priority),
        "Description": rule.description,
    }

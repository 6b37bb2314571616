"""The network that nodes join, and who may reach them."""

import asyncio

import pytest

from fastgpu_airflow.specs.errors import ConfigError, QuotaError
from tests.testing.account import Account


def rules(cloud):
    return [(rule.port_range, rule.source_cidr) for group in cloud.security_groups for rule in group.rules]


@pytest.fixture
def ssh_ports(cloud):
    return "{0}/{0}".format(cloud.connection_extra()["ssh_port"])


@pytest.fixture
def own_network(cloud, monkeypatch):
    network = Account(cloud).network
    monkeypatch.setenv("FASTGPU_VSWITCH_IDS", network["VSwitchId"])
    monkeypatch.delenv("FASTGPU_ALLOWED_CIDRS")
    return network


async def test_runs_that_start_together_share_one_network_that_admits_only_ssh(ecs, cloud, ssh_ports):
    ecs.set_timing(retry=30)
    cloud.quotas.vpcs = 1
    runs = [ecs.describe(nodes=1, run={"name": f"run-{n}", "output": f"oss://demo/{n}/"}) for n in range(3)]

    await asyncio.gather(*(ecs.step("provision", run) for run in runs))
    await ecs.step("release", runs[0])

    assert [len(cloud.vpcs), len(cloud.vswitches), len(cloud.security_groups)] == [1, 1, 1]
    assert sorted(instance.name for instance in cloud.instances) == ["run-1", "run-2"]
    assert rules(cloud) == [(ssh_ports, "127.0.0.0/8")]


async def test_an_address_taken_off_the_list_cannot_reach_new_nodes(ecs, cloud, monkeypatch):
    await ecs.step("provision", ecs.describe(nodes=1, run={"name": "earlier", "output": None}))
    monkeypatch.setenv("FASTGPU_ALLOWED_CIDRS", "127.1.2.3")

    await ecs.step("provision", ecs.describe(nodes=1))

    [group] = [each for each in cloud.security_groups if each.id in cloud.history[1].security_group_ids]
    assert [rule.source_cidr for rule in group.rules] == ["127.1.2.3/32"]


async def test_a_full_vpc_quota_is_named(ecs, cloud):
    cloud.quotas.vpcs = 0

    with pytest.raises(QuotaError, match=r"CreateVpc failed with QuotaExceeded\.Vpc"):
        await ecs.step("provision", ecs.describe())


@pytest.mark.parametrize(("allowed", "source"), [("", "10.0.0.0/16"), ("192.168.7.0/24", "192.168.7.0/24")])
async def test_in_the_users_network_nodes_get_no_public_address(
    ecs, cloud, own_network, ssh_ports, monkeypatch, allowed, source
):
    monkeypatch.setenv("FASTGPU_ALLOWED_CIDRS", allowed)

    await ecs.step("provision", ecs.describe(nodes=1))

    [instance] = cloud.instances
    assert (instance.vswitch_id, instance.wants_public_ip) == (own_network["VSwitchId"], False)
    assert (len(cloud.vpcs), rules(cloud)) == (1, [(ssh_ports, source)])


async def test_the_users_security_group_is_used_and_left_as_it_is(ecs, cloud, own_network, monkeypatch):
    monkeypatch.setenv("FASTGPU_SECURITY_GROUP_ID", own_network["SecurityGroupId"])
    run = ecs.describe(nodes=1)

    await ecs.step("provision", run)
    await ecs.step("release", run)

    assert cloud.history[0].security_group_ids == [own_network["SecurityGroupId"]]
    assert (len(cloud.security_groups), rules(cloud)) == (1, [])


@pytest.mark.parametrize(
    ("variable", "value", "message"),
    [
        ("FASTGPU_ALLOWED_CIDRS", "", "SSH could not reach the nodes"),
        ("FASTGPU_ALLOWED_CIDRS", "192.168.1.20", "to the public addresses"),
        ("FASTGPU_ALLOWED_CIDRS", "0.0.0.0/0", "would open SSH to the world"),
        ("FASTGPU_ALLOWED_CIDRS", "0.0.0.0/1, 128.0.0.0/1", "would open SSH to the world"),
        ("FASTGPU_VSWITCH_IDS", "vsw-absent", "has no vSwitch 'vsw-absent'"),
    ],
)
async def test_a_network_that_is_open_or_out_of_reach_is_refused(
    ecs, cloud, monkeypatch, variable, value, message
):
    monkeypatch.setenv(variable, value)

    with pytest.raises(ConfigError, match=message):
        await ecs.step("provision", ecs.describe())

    assert (cloud.history, cloud.vpcs) == ([], [])

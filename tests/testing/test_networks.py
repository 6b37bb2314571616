import pytest

from .account import Account, refused

SSH_RULE = {"IpProtocol": "tcp", "PortRange": "22/22", "SourceCidrIp": "10.1.0.0/16"}


@pytest.fixture
def account(api_emulator):
    return Account(api_emulator)


def test_vswitches_wait_for_their_vpc_and_for_each_other(account):
    def create_vswitch(block):
        return account.vpc("CreateVSwitch", VpcId=vpc_id, ZoneId=account.cloud.zones[0], CidrBlock=block)

    account.cloud.delays.network = 10
    vpc_id = account.vpc("CreateVpc", CidrBlock="10.0.0.0/16")["VpcId"]
    with refused("IncorrectVpcStatus"):
        create_vswitch("10.0.0.0/24")
    account.skip(10)
    create_vswitch("10.0.0.0/24")
    with refused("OperationConflict"):
        create_vswitch("10.0.1.0/24")
    account.skip(10)
    with refused("InvalidCidrBlock.Overlapped"):
        create_vswitch("10.0.0.0/25")
    (vswitch,) = account.vpc("DescribeVSwitches", VpcId=vpc_id)["VSwitches"]["VSwitch"]
    assert (vswitch["Status"], vswitch["AvailableIpAddressCount"]) == ("Available", 252)


def test_vpcs_are_found_by_tag_and_limited_to_ten(account):
    for number in range(10):
        account.vpc("CreateVpc", Tag=[{"Key": "number", "Value": str(number)}])
    with refused("QuotaExceeded.Vpc"):
        account.vpc("CreateVpc")
    tags = [{"Key": "number", "Value": "3"}]
    assert [vpc["Tags"]["Tag"] for vpc in account.vpc("DescribeVpcs", Tag=tags)["Vpcs"]["Vpc"]] == [tags]


def test_a_network_is_deleted_from_the_inside_out(account):
    (instance,) = account.launch()
    with refused("DependencyViolation"):
        account.vpc("DeleteVSwitch", VSwitchId=instance.vswitch_id)
    with refused("DependencyViolation.VSwitch"):
        account.vpc("DeleteVpc", VpcId=instance.vpc_id)
    account.ecs("DeleteInstance", InstanceId=instance.id, Force=True)
    account.skip(1)
    account.vpc("DeleteVSwitch", VSwitchId=instance.vswitch_id)
    account.skip(1)
    with refused("DependencyViolation.SecurityGroup"):
        account.vpc("DeleteVpc", VpcId=instance.vpc_id)
    account.ecs("DeleteSecurityGroup", SecurityGroupId=instance.security_group_ids[0])
    account.vpc("DeleteVpc", VpcId=instance.vpc_id)
    assert account.cloud.vpcs == []


def test_a_repeated_rule_adds_nothing_and_can_be_revoked(account):
    def rules():
        return account.ecs("DescribeSecurityGroupAttribute", **group)["Permissions"]["Permission"]

    group = {"SecurityGroupId": account.network["SecurityGroupId"]}
    for _ in range(2):
        account.ecs("AuthorizeSecurityGroup", Permissions=[SSH_RULE], **group)
    assert [(rule["IpProtocol"], rule["PortRange"]) for rule in rules()] == [("TCP", "22/22")]
    with refused("InvalidIpProtocol.Malformed"):
        account.ecs("AuthorizeSecurityGroup", Permissions=[SSH_RULE | {"PortRange": "22"}], **group)
    account.ecs("RevokeSecurityGroup", Permissions=[SSH_RULE], **group)
    assert rules() == []
    assert len(account.ecs("DescribeSecurityGroups", **group)["SecurityGroups"]["SecurityGroup"]) == 1

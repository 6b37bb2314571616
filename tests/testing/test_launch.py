import base64

import pytest
from darabonba.exceptions import UnretryableException

from .account import A10, Account, refused


@pytest.fixture
def account(api_emulator):
    return Account(api_emulator)


def test_a_new_instance_is_unlisted_then_passes_through_stopped(account):
    delays = account.cloud.delays
    delays.unlisted, delays.pending, delays.stopped_during_creation, delays.starting = 10, 20, 10, 10
    account.request()
    seen = []
    for _ in range(5):
        seen.append([instance["Status"] for instance in account.listed()])
        account.skip(10)
    assert seen == [[], ["Pending"], ["Stopped"], ["Starting"], ["Running"]]


def test_a_listing_shows_what_was_asked_for(account):
    expiry = account.time_in(3600)
    tags = [{"Key": "run", "Value": "a b+c/*"}, {"Key": "empty", "Value": ""}]
    (instance,) = account.launch(
        HostName="node-0", Tag=tags, AutoReleaseTime=expiry, InternetMaxBandwidthOut=5
    )
    (listed,) = account.listed(Tag=tags[:1])
    assert (listed["HostName"], listed["GPUAmount"], listed["Memory"]) == ("node-0", 1, 30 * 1024)
    assert listed["AutoReleaseTime"] == expiry[:16] + "Z"
    assert listed["Tags"]["Tag"] == [{"TagKey": tag["Key"], "TagValue": tag["Value"]} for tag in tags]
    assert listed["PublicIpAddress"]["IpAddress"] == [instance.public_ip]
    assert listed["VpcAttributes"]["PrivateIpAddress"]["IpAddress"] == [instance.private_ip]


def test_bad_requests_are_refused_and_create_nothing(account):
    essd = {"Category": "cloud_essd"}
    cases = [
        ("InvalidParam.Amount", {"Amount": 999}),
        ("InvalidInstanceType.ValueNotSupported", {"InstanceType": "ecs.none"}),
        ("InvalidImageId.NotFound", {"ImageId": "m-none"}),
        ("InvalidVSwitchId.NotFound", {"VSwitchId": "vsw-none"}),
        ("InvalidSecurityGroupId.NotFound", {"SecurityGroupId": "sg-none"}),
        ("InvalidParameter.Mismatch", {"ZoneId": account.cloud.zones[1]}),
        ("InvalidSystemDiskCategory.ValueNotSupported", {"SystemDisk": {}}),
        ("InvalidSystemDiskSize.LessThanImageSize", {"SystemDisk": essd | {"Size": "40"}}),
        ("InvalidDataDiskSize.ValueNotSupported", {"DataDisk": [essd | {"Size": 9}]}),
        ("InvalidAutoReleaseTime.Malformed", {"AutoReleaseTime": account.time_in(29 * 60)}),
        ("InvalidAutoReleaseTime.Malformed", {"AutoReleaseTime": account.time_in(4 * 365 * 86400)}),
        ("InvalidHostName.Malformed", {"HostName": "node_0"}),
        ("InvalidParameter", {"HostNames": ["one"], "Amount": 2}),
        ("InvalidInstanceName.Malformed", {"InstanceName": "a b"}),
        ("InvalidTagKey.Malformed", {"Tag": [{"Key": "aliyun-x", "Value": "1"}]}),
        ("InvalidTagValue.Malformed", {"Tag": [{"Key": "url", "Value": "https://x"}]}),
        ("InvalidUserData.SizeExceeded", {"UserData": base64.b64encode(b"x" * 32769).decode()}),
        ("InvalidHpcClusterId.Necessary", {"InstanceType": "ecs.sccgn7ex.32xlarge"}),
        (
            "InvalidSpotPriceLimit.LowerThanPublicPrice",
            {"SpotStrategy": "SpotWithPriceLimit", "SpotPriceLimit": 1},
        ),
        ("DryRunOperation", {"DryRun": True}),
    ]
    for code, params in cases:
        with refused(code):
            account.request(**params)
    assert account.cloud.history == []


def test_the_largest_user_data_fits_in_the_request_line(account):
    user_data = bytes(range(256)) * 128
    (instance,) = account.launch(UserData=base64.b64encode(user_data).decode())
    assert instance.user_data == user_data


@pytest.mark.parametrize(
    ("params", "names"),
    [
        ({"HostNames": ["left", "right"]}, ["left", "right"]),
        ({"HostName": "node", "UniqueSuffix": True}, ["node001", "node002"]),
        ({"HostName": "node-[9,2]", "UniqueSuffix": True}, ["node-09", "node-10"]),
    ],
)
def test_members_of_a_batch_are_named(account, params, names):
    assert [instance.host_name for instance in account.launch(Amount=2, **params)] == names


def test_a_replay_after_a_lost_reply_creates_nothing_new(account):
    account.cloud.delays.token_processing = 10
    account.cloud.faults.drop_reply("RunInstances")
    with pytest.raises(UnretryableException):
        account.request(ClientToken="token")
    with refused("IdempotentProcessing"):
        account.request(ClientToken="token")
    account.skip(10)
    assert account.request(ClientToken="token") == [instance.id for instance in account.cloud.history]
    with refused("IdempotentParameterMismatch"):
        account.request(ClientToken="token", Amount=2)


def test_a_replay_after_release_returns_the_dead_id(account):
    (instance,) = account.launch(ClientToken="token")
    account.ecs("DeleteInstance", InstanceId=instance.id, Force=True)
    assert account.request(ClientToken="token") == [instance.id]
    assert account.cloud.instances == []


def test_stock_is_all_or_nothing_without_min_amount(account):
    account.cloud.market.set_stock(2, instance_type=A10, spot=False)
    with refused("OperationDenied.NoStock"):
        account.request(Amount=3)
    assert len(account.request(Amount=3, MinAmount=1)) == 2
    with refused("OperationDenied.NoStock"):
        account.request()
    assert account.request(SpotStrategy="SpotAsPriceGo")


def test_a_shortage_spends_the_token(account):
    account.cloud.market.set_stock(0)
    with refused("OperationDenied.NoStock"):
        account.request(ClientToken="first")
    account.cloud.market.set_stock(None)
    with refused("OperationDenied.NoStock"):
        account.request(ClientToken="first")
    assert account.request(ClientToken="second")


def test_one_of_a_batch_can_vanish(account):
    account.cloud.faults.spoil_next(vanishes=True)
    lost, kept = account.launch(Amount=2)
    assert [listed["InstanceId"] for listed in account.listed()] == [kept.id]
    assert lost.end_reason == "vanished"

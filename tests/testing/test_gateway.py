import asyncio
import json
import os
import subprocess
import sys

import oss2
import pytest
from alibabacloud_ecs20140526.models import DescribeInstancesRequest

from fastgpu_airflow.testing import Delays, Emulator, NoMachines

from .account import Account, refused


@pytest.fixture
def account(api_emulator):
    return Account(api_emulator)


def test_wrong_keys_are_refused(api_emulator):
    with refused("SignatureDoesNotMatch"):
        Account(api_emulator, access_key_secret="wrong").listed()
    with refused("InvalidAccessKeyId.NotFound"):
        Account(api_emulator, access_key_id="unknown").listed()


def test_the_async_client_signs_awkward_characters_acceptably(account):
    request = DescribeInstancesRequest(region_id=account.cloud.region, instance_name="a b+c/*~é")
    assert asyncio.run(account.ecs_client.describe_instances_async(request)).body.instances.instance == []
    assert account.cloud.calls[-1].params["InstanceName"] == "a b+c/*~é"


def test_a_temporary_key_works_until_it_expires(api_emulator):
    key = api_emulator.issue_sts_key(lifetime=900)
    account = Account(
        api_emulator,
        access_key_id=key.access_key_id,
        access_key_secret=key.access_key_secret,
        security_token=key.security_token,
    )
    assert account.listed() == []
    account.skip(900)
    with refused("InvalidSecurityToken.Expired"):
        account.listed()


def test_each_call_names_the_region(account):
    with refused("MissingParameter"):
        account.listed(RegionId="")
    with refused("InvalidRegionId.NotFound"):
        account.listed(RegionId="cn-beijing")


def test_injected_errors_come_in_order_then_end(account):
    account.cloud.faults.fail("DescribeInstances", "InternalError", times=2)
    account.cloud.faults.fail("*", "SystemBusy")
    for code in ("InternalError", "InternalError", "SystemBusy"):
        with refused(code):
            account.listed()
    assert account.listed() == []
    assert len(account.cloud.calls_to("DescribeInstances")) == 4


def test_a_misspelt_fault_is_an_error(api_emulator):
    with pytest.raises(ValueError, match="no action RunInstance"):
        api_emulator.faults.drop_reply("RunInstance")


def test_without_delays_an_instance_comes_and_goes_at_once():
    with Emulator(machines=NoMachines(), delays=Delays.none()) as cloud:
        account = Account(cloud)
        instance_ids = account.request()
        assert account.listed()[0]["Status"] == "Running"
        account.ecs("DeleteInstances", InstanceId=instance_ids, Force=True)
        assert account.listed() == []


def test_throttling_lifts_with_the_next_minute(account):
    account.skip(61 - account.cloud.clock.now() % 60)
    account.cloud.faults.throttle("DescribeInstances")
    with refused("Throttling"):
        account.listed()
    account.skip(60)
    assert account.listed() == []


def test_callbacks_run_on_either_side_of_the_effect(account):
    counts = []
    account.cloud.faults.before("RunInstances", lambda call: counts.append(len(account.cloud.instances)))
    account.cloud.faults.after("RunInstances", lambda call: counts.append(len(account.cloud.instances)))
    account.request()
    assert counts == [0, 1]


def test_the_same_key_opens_oss_and_an_unfinished_upload_is_a_leak(api_emulator):
    extra = json.loads(os.environ["AIRFLOW_CONN_FASTGPU_DEFAULT"])["extra"]
    auth = oss2.AuthV4(os.environ["ALIYUN_ACCESS_KEY_ID"], os.environ["ALIYUN_ACCESS_KEY_SECRET"])
    bucket = oss2.Bucket(auth, os.environ["FASTGPU_OSS_ENDPOINT"], "demo", region=extra["region"])
    bucket.init_multipart_upload("model.pt")
    assert len(api_emulator.leaks()) == 1


def test_two_emulators_share_no_address(account):
    with Emulator(machines=NoMachines()) as other:
        assert Account(other).launch()[0].private_ip != account.launch()[0].private_ip
    assert len(other.leaks()) == 1


def test_importing_the_package_loads_no_server():
    script = "import sys, fastgpu_airflow.testing; sys.exit(bool({'aiohttp', 'airflow'} & set(sys.modules)))"
    subprocess.run([sys.executable, "-c", script], check=True)

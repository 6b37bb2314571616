"""Images made of instances, and their snapshots."""

import pytest

from tests.testing.account import Account, refused


@pytest.fixture
def account(api_emulator):
    api_emulator.delays.imaging = 600
    return Account(api_emulator)


def statuses(account, **query):
    images = account.ecs("DescribeImages", ImageOwnerAlias="self", **query)["Images"]["Image"]
    return [image["Status"] for image in images]


def test_an_image_is_of_no_use_until_it_is_made_and_fails_without_its_instance(account):
    one, other = account.launch(Amount=2)
    image_id = account.ecs("CreateImage", InstanceId=one.id, ImageName="one")["ImageId"]
    with refused("InvalidImageName.Duplicated"):
        account.ecs("CreateImage", InstanceId=other.id, ImageName="one")
    account.ecs("CreateImage", InstanceId=other.id, ImageName="other")
    assert (statuses(account), statuses(account, Status="ALL")) == ([], ["Creating"] * 2)
    with refused("InvalidImageId.NotFound"):
        account.request(ImageId=image_id)

    account.ecs("DeleteInstance", InstanceId=other.id, Force=True)
    account.skip(600)

    assert statuses(account, Status="ALL") == ["Available", "CreateFailed"]


def test_a_snapshot_is_billed_after_its_image_is_gone(account):
    [source] = account.launch()
    image_id = account.ecs("CreateImage", InstanceId=source.id)["ImageId"]
    account.skip(600)
    account.launch(ImageId=image_id)
    [snapshot] = account.cloud.snapshots
    with refused("SnapshotCreatedImage"):
        account.ecs("DeleteSnapshot", SnapshotId=snapshot.id, Force=True)
    with refused("ImageUsingByInstance"):
        account.ecs("DeleteImage", ImageId=image_id)

    account.ecs("DeleteImage", ImageId=image_id, Force=True)

    assert f"snapshot {snapshot.id}" in account.cloud.leaks()
    with refused("SnapshotCreatedDisk"):
        account.ecs("DeleteSnapshot", SnapshotId=snapshot.id)

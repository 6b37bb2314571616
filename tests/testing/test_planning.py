import pytest

from .account import A10, GPU_IMAGE, Account, refused


@pytest.fixture
def account(api_emulator):
    return Account(api_emulator)


def test_instance_types_give_their_gpus(account):
    reply = account.ecs("DescribeInstanceTypes", InstanceTypes=["ecs.gn6v-c10g1.20xlarge", "ecs.none"])
    (found,) = reply["InstanceTypes"]["InstanceType"]
    assert (found["GPUAmount"], found["GPUSpec"], found["CpuCoreCount"]) == (8, "NVIDIA V100", 82)


def test_advertised_stock_can_differ_from_real_stock(account):
    first, second, third = (zone["ZoneId"] for zone in account.ecs("DescribeZones")["Zones"]["Zone"])
    account.cloud.market.set_stock(0, zone=first, advertised=True)
    account.cloud.market.set_stock(0, zone=second)
    reply = account.ecs("DescribeAvailableResource", DestinationResource="InstanceType", InstanceType=A10)
    statuses = {
        zone["ZoneId"]: supported["Status"]
        for zone in reply["AvailableZones"]["AvailableZone"]
        for resource in zone["AvailableResources"]["AvailableResource"]
        for supported in resource["SupportedResources"]["SupportedResource"]
    }
    assert statuses == {first: "Available", second: "SoldOut", third: "Available"}
    with refused("OperationDenied.NoStock"):
        account.request()


def test_a_price_needs_a_valid_disk_and_includes_it(account):
    with refused("InvalidSystemDiskCategory.ValueNotSupported"):
        account.ecs("DescribePrice", InstanceType=A10)
    account.cloud.market.set_price(2, spot=True)
    reply = account.ecs(
        "DescribePrice",
        InstanceType=A10,
        SystemDisk={"Category": "cloud_essd", "Size": 100},
        SpotStrategy="SpotAsPriceGo",
        ZoneId=account.cloud.zones[0],
        Amount=2,
    )
    price = reply["PriceInfo"]["Price"]
    assert (price["TradePrice"], price["Currency"]) == (4.4, "CNY")


def test_images_are_paged_and_matched_loosely(account):
    def image_ids(**filters):
        return [image["ImageId"] for image in account.ecs("DescribeImages", **filters)["Images"]["Image"]]

    assert len(image_ids()) == 10
    assert max(image_ids(ImageName="ubuntu_22_04_x64_100G_with_gpu*")) == GPU_IMAGE
    account.cloud.add_image("m-custom")
    assert image_ids(ImageOwnerAlias="self") == ["m-custom"]
    assert "Image" not in account.ecs("DescribeImageFromFamily", ImageFamily="none")

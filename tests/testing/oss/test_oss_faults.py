import time

import oss2
import pytest
import requests

DATA = bytes(range(256)) * 1000


@pytest.fixture
def faults(service, bucket):
    bucket.put("k", DATA)
    return service.faults


def test_failure_strikes_only_its_scope(client, faults, refusal):
    fault = faults.fail("TotalQpsLimitExceeded", operation="PutObject", prefix="run/", times=2)
    client.put_object("other", b"")
    assert not client.object_exists("run/k")
    for _ in range(2):
        assert refusal(client.put_object, "run/k", DATA) == (503, "TotalQpsLimitExceeded")
    client.put_object("run/k", b"")
    assert fault.hits == 2


def test_misspelt_operation_is_an_error(faults):
    with pytest.raises(ValueError, match="PutObjekt"):
        faults.fail(operation="PutObjekt")


def test_dropped_reply_still_takes_effect(client, bucket, faults):
    faults.drop_reply()
    with pytest.raises(oss2.exceptions.RequestError):
        client.put_object("new", b"data")
    assert bucket.get("new") == b"data"


def test_truncated_download(client, faults):
    faults.truncate()
    with pytest.raises(requests.exceptions.ChunkedEncodingError):
        client.get_object("k").read()
    assert client.get_object("k").read() == DATA


@pytest.mark.parametrize("fault", ["corrupt", "wrong_crc"])
def test_damage_is_visible_in_the_checksum(client, faults, tmp_path, fault):
    getattr(faults, fault)(times=2)
    with pytest.raises(oss2.exceptions.InconsistentError):
        client.get_object_to_file("k", str(tmp_path / "k"))
    with pytest.raises(oss2.exceptions.InconsistentError):
        client.put_object("new", DATA)


def test_missing_checksum(client, faults):
    faults.omit_crc()
    assert client.head_object("k").server_crc is None


def test_lasting_faults_end_when_cleared(client, endpoint, faults, refusal):
    with faults.outage(), pytest.raises(oss2.exceptions.RequestError):
        client.head_object("k")
    with faults.deny("DeleteObject"):
        assert refusal(client.delete_object, "k") == (403, "AccessDenied")
    with faults.forbid_public_endpoint(endpoint):
        assert refusal(client.get_object, "k") == (400, "PublicEndpointForbidden")
        client.get_bucket_info()
    assert client.get_object("k").read() == DATA


def test_bandwidth_cap(client, faults):
    faults.bandwidth = 10 * len(DATA)
    started = time.monotonic()
    client.put_object("copy", client.get_object("k").read())
    assert time.monotonic() - started > 0.18


def test_upload_held_part_way_is_not_yet_visible(client, bucket, service, faults):
    seen = []
    faults.hold(lambda: seen.append((service.requests[-1].bytes_moved, bucket.keys("new"))), after_bytes=1)
    client.put_object("new", DATA * 40)
    [(received, keys)] = seen
    assert 0 < received < len(DATA) * 40
    assert keys == []
    assert bucket.get("new") == DATA * 40

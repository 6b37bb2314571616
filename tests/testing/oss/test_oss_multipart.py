import random

import oss2
from oss2.models import PartInfo


def test_uploaded_and_copied_parts_are_joined(client, bucket, service, refusal):
    first, source = random.randbytes(102_400), random.randbytes(300_000)
    bucket.put("source", source)
    upload_id = client.init_multipart_upload("k", headers={"x-oss-meta-a": "1"}).upload_id
    client.upload_part("k", upload_id, 1, first)
    client.upload_part_copy("demo", "source", (10, 200_009), "k", upload_id, 2)
    client.upload_part_copy("demo", "source", None, "k", upload_id, 7)
    bucket.delete("source")
    parts = list(oss2.PartIterator(client, "k", upload_id, max_parts=2))
    assert len(service.leaks()) == 1

    client.complete_multipart_upload("k", upload_id, parts)

    expected = first + source[10:200_010] + source
    result = client.get_object("k")
    assert result.read() == expected
    assert result.client_crc == result.server_crc
    assert result.headers["x-oss-meta-a"] == "1"
    assert client.get_object("k", (100_000, 400_000)).read() == expected[100_000:400_001]
    assert service.leaks() == []
    assert refusal(client.complete_multipart_upload, "k", upload_id, parts) == (404, "NoSuchUpload")


def test_completion_checks_its_parts(client, bucket, refusal):
    upload_id = client.init_multipart_upload("k").upload_id
    parts = [PartInfo(number, client.upload_part("k", upload_id, number, b"x").etag) for number in (1, 2)]

    def complete(parts, headers=None):
        return refusal(client.complete_multipart_upload, "k", upload_id, parts, headers)[1]

    assert complete(parts) == "EntityTooSmall"
    assert complete([PartInfo(1, "0" * 32)]) == "InvalidPart"
    assert complete([parts[0], parts[0]]) == "InvalidPartOrder"
    bucket.put("k", b"")
    assert complete(parts[:1], {"x-oss-forbid-overwrite": "true"}) == "FileAlreadyExists"


def test_unfinished_uploads_are_listed_until_aborted(client, service):
    started = {(key, client.init_multipart_upload(key).upload_id) for key in ["a b", "a b", "c"]}
    listed = oss2.MultipartUploadIterator(client, max_uploads=1)
    assert {(upload.key, upload.upload_id) for upload in listed} == started
    for key, upload_id in started:
        client.abort_multipart_upload(key, upload_id)
    assert service.leaks() == []

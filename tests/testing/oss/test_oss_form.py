import base64
import hmac
import json
import random
from datetime import UTC, datetime, timedelta

import pytest

from fastgpu_airflow.testing.oss.crc import crc64


def grant(*conditions, lifetime=60, key_id="id"):
    now = datetime.now(UTC)
    scope = [f"{now:%Y%m%d}", "cn-hangzhou", "oss", "aliyun_v4_request"]
    fields = {
        "x-oss-signature-version": "OSS4-HMAC-SHA256",
        "x-oss-credential": "/".join([key_id, *scope]),
        "x-oss-date": f"{now:%Y%m%dT%H%M%SZ}",
    }
    document = {
        "expiration": f"{now + timedelta(seconds=lifetime):%Y-%m-%dT%H:%M:%S.000Z}",
        "conditions": [*({name: value} for name, value in fields.items()), *conditions],
    }
    policy = base64.b64encode(json.dumps(document).encode()).decode()
    signature = b"aliyun_v4secret"
    for part in [*scope, policy]:
        signature = hmac.digest(signature, part.encode(), "sha256")
    return {**fields, "policy": policy, "x-oss-signature": signature.hex()}


@pytest.fixture
def post(http, endpoint):
    def post(fields, key="run/k", data=b"data", trailing=()):
        files = [("file", ("name.bin", data)), *trailing]
        return http.post(f"{endpoint}/demo/", data={"key": key, **fields}, files=files)

    return post


@pytest.mark.parametrize("size", [0, 3_000_000])
def test_form_upload(post, client, bucket, size):
    data = random.randbytes(size)
    fields = grant({"bucket": "demo"}, ["starts-with", "$key", "run/"]) | {"x-oss-meta-rank": "1"}
    reply = post(fields, "run/数 +%\r\n/${filename}", data)
    assert reply.status_code == 204
    assert reply.headers["x-oss-hash-crc64ecma"] == str(crc64(data))
    [key] = bucket.keys()
    assert (key, bucket.get(key)) == ("run/数 +%\r\n/name.bin", data)
    stored = client.head_object(key).headers
    assert (stored["ETag"], stored["x-oss-meta-rank"]) == (reply.headers["ETag"], "1")


def test_success_status_and_security_token(post):
    fields = grant(key_id="STS.id") | {"success_action_status": "201"}
    assert post(fields).status_code == 403
    assert post(fields | {"x-oss-security-token": "token"}).status_code == 201
    assert "SecurityTokenExpired" in post(fields | {"x-oss-security-token": "expired"}).text


@pytest.mark.parametrize(
    ("condition", "code"),
    [
        (["starts-with", "$key", "other/"], "AccessDenied"),
        ({"bucket": "other"}, "AccessDenied"),
        (["content-length-range", 0, 3], "EntityTooLarge"),
        (["content-length-range", 5, 9], "EntityTooSmall"),
        (["ends-with", "$key", "k"], "InvalidPolicyDocument"),
    ],
)
def test_policy_confines_the_upload(post, bucket, condition, code):
    assert code in post(grant(condition)).text
    assert bucket.keys() == []


def test_grant_must_be_genuine_and_current(post, clock):
    assert "SignatureDoesNotMatch" in post(grant() | {"policy": grant(lifetime=600)["policy"]}).text
    assert "InvalidPolicyDocument" in post(grant(lifetime=8 * 86_400)).text
    fields = grant()
    clock.advance(61)
    assert "expired" in post(fields).text


def test_file_must_come_last(post, bucket):
    assert post(grant(), trailing=[("x-oss-meta-late", (None, "1"))]).status_code == 400
    assert bucket.keys() == []

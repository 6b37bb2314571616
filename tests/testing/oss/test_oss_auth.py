import time

import oss2
import pytest


def sts(token):
    return oss2.StsAuth("STS.id", "secret", token, auth_version="v4")


@pytest.mark.parametrize(
    ("auth", "code"),
    [
        (oss2.Auth("id", "secret"), "AccessDenied"),
        (oss2.AnonymousAuth(), "AccessDenied"),
        (oss2.AuthV4("id", "wrong"), "SignatureDoesNotMatch"),
        (oss2.AuthV4("unknown", "secret"), "InvalidAccessKeyId"),
        (sts("expired"), "SecurityTokenExpired"),
    ],
)
def test_bad_credentials_are_refused(connect, refusal, auth, code):
    assert refusal(connect(auth).put_object, "k", b"") == (403, code)


def test_signature_is_bound_to_the_region(connect, refusal):
    assert refusal(connect(region="cn-beijing").put_object, "k", b"") == (400, "InvalidArgument")


def test_skew_is_judged_against_real_time(client, clock, refusal, monkeypatch):
    clock.advance(86_400)
    client.put_object("k", b"")
    later = time.time() + 1000
    monkeypatch.setattr(time, "time", lambda: later)
    assert refusal(client.put_object, "k", b"") == (403, "RequestTimeTooSkewed")


def test_presigned_url_covers_method_key_and_headers(connect, http):
    client = connect(sts("token"))
    url = client.sign_url("PUT", "a/b +c", 60, slash_safe=True)
    assert http.put(url, b"data").status_code == 200
    assert http.get(client.sign_url("GET", "a/b +c", 60)).content == b"data"
    assert http.get(url).status_code == 403
    assert http.put(url.replace("/a/", "/z/"), b"data").status_code == 403
    assert http.put(url, b"data", headers={"Content-Type": "text/plain"}).status_code == 403
    assert http.get(client.sign_url("GET", "a/b +c", 8 * 86_400)).status_code == 400


def test_presigned_url_ages_only_with_later_jumps_of_the_clock(client, bucket, clock, http):
    bucket.put("k", b"")
    old = client.sign_url("GET", "k", 60)
    clock.advance(61)
    assert "Request has expired" in http.get(old).text
    time.sleep(1.01 - time.time() % 1)
    assert http.get(client.sign_url("GET", "k", 60)).status_code == 200

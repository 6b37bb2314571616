import hashlib
import os
from pathlib import Path

import pytest

from fastgpu_airflow.agent.pieces import PIECE_BYTES
from fastgpu_airflow.agent.wire import AgentError
from fastgpu_airflow.specs.errors import ConfigError, TransientError
from fastgpu_airflow.specs.timing import Timing
from fastgpu_airflow.stores.http import UrlSource
from tests.clouds.support import kept_run
from tests.transfers import fill, read, result


def download(url, folder):
    items = list(UrlSource(url, Timing(retry=0)).items())
    fill(folder / "in", items)
    return read(folder / "in")


@pytest.mark.parametrize(
    ("ranges", "length", "requests"), [(True, True, 3), (False, True, 2), (False, False, 2)]
)
def test_a_large_file_arrives_whatever_the_server_can_do(site, tmp_path, ranges, length, requests):
    site.data, site.ranges, site.length = os.urandom(PIECE_BYTES + 9), ranges, length

    assert download(f"{site.url}/set.tar", tmp_path) == {"set.tar": site.data}
    assert len(site.requests) == requests
    assert site.requests[-1][1]["If-Unmodified-Since"] == "Mon, 05 Jan 2026 10:00:00 GMT"


@pytest.mark.parametrize(
    ("path", "name"),
    [
        ("/a%20b?x=1", "a b"),
        ("/数 据", "数 据"),
        ("/.env", ".env"),
        ("", "download"),
        ("/%2E%2E", "download"),
    ],
)
def test_the_file_is_named_after_the_url(site, tmp_path, path, name):
    assert download(site.url + path, tmp_path) == {name: b"hello"}


def test_redirects_are_followed_and_the_password_does_not_go_to_another_host(site, tmp_path):
    site.redirects = {"/a": "b", "/b": f"{site.url}/real name"}

    assert download(site.url.replace("//", "//me:pw@") + "/a", tmp_path) == {"a": b"hello"}
    assert [(path, headers["Authorization"]) for path, headers in site.requests[-3:]] == [
        ("/a", "Basic bWU6cHc="),
        ("/b", "Basic bWU6cHc="),
        ("/real%20name", None),
    ]


def test_a_redirect_in_circles_or_away_from_https_is_refused(site, tmp_path):
    site.redirects = {"/loop": "/loop", "/plain": site.url.replace("https", "http")}

    with pytest.raises(ConfigError, match="redirects without end"):
        download(f"{site.url}/loop", tmp_path)
    with pytest.raises(ConfigError, match="not HTTPS"):
        download(f"{site.url}/plain", tmp_path)


def test_a_digest_is_checked(site, tmp_path):
    url = f"{site.url}/x#sha256="

    assert download(url + hashlib.sha256(b"hello").hexdigest().upper(), tmp_path) == {"x": b"hello"}
    with pytest.raises(AgentError, match="'x' arrived with a wrong checksum"):
        download(url + "0" * 64, tmp_path)
    with pytest.raises(ConfigError, match="64 hexadecimal digits"):
        download(url + "abc", tmp_path)


def test_an_untrusted_certificate_is_refused(site, tmp_path, monkeypatch):
    monkeypatch.delenv("SSL_CERT_FILE")

    with pytest.raises(ConfigError, match="its certificate is not trusted"):
        download(f"{site.url}/x", tmp_path)
    assert site.requests == []


@pytest.mark.parametrize("url", ["https://", "https:///x", "https://127.0.0.1:port/x"])
async def test_a_malformed_url_names_its_field(local, url):
    with pytest.raises(ConfigError, match=r"inputs\.data: the URL has no valid host and port"):
        await local.step("prepare", local.describe(inputs={"data": url}))


@pytest.mark.parametrize(
    ("state", "kind", "message"),
    [
        ({"status": 403}, ConfigError, "403: Forbidden"),
        ({"status": 503}, TransientError, "503: Service Unavailable"),
        ({"data": b""}, ConfigError, "the file is empty"),
        ({"data": b"", "ranges": False}, ConfigError, "only empty files"),
    ],
)
async def test_a_refusal_is_explained_without_the_signature(site, local, state, kind, message):
    vars(site).update(state)

    with pytest.raises(kind, match=message) as refusal:
        await local.step("prepare", local.describe(inputs={"data": f"{site.url}/x?signature=s3cret"}))
    assert f"{site.url}/x" in str(refusal.value)
    assert "s3cret" not in str(refusal.value)


async def test_a_signed_url_reaches_the_server_and_is_never_shown_or_stored(site, local):
    site.data = b"cp $FASTGPU_INPUT_DIR/data/x $FASTGPU_OUTPUT_DIR"
    signed = site.url.replace("//", "//me:s3cret@") + "/x?signature=s3cret%2B"
    run = local.describe("bash x", nodes=1, code=signed, inputs={"data": signed})

    await local.step("train", run)
    on_disk = [*local.stored().values(), *read(Path(os.environ["FASTGPU_HOME"])).values()]
    await local.step("release", run)

    assert result(local) == {"x": site.data}
    assert {path for path, _ in site.requests} == {"/x?signature=s3cret%2B"}
    assert "s3cret" not in str([local.text, on_disk, local.stored()])


@pytest.mark.parametrize("has_date", [True, False])
async def test_a_kept_node_never_takes_one_url_s_file_for_another_s(site, local, has_date):
    """The size and the date are the same. Without a date, so is the URL."""
    site.has_date = has_date
    for day in "12":
        site.data, url = day.encode(), f"{site.url}/export.csv?day={day * has_date}"
        copy = "cp $FASTGPU_INPUT_DIR/data/* $FASTGPU_OUTPUT_DIR"
        await local.whole(kept_run(local, f"day-{day}", copy, nodes=1, inputs={"data": url}))

    assert local.stored()["export.csv"] == b"2"

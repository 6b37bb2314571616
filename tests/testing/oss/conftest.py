import asyncio
import threading

import oss2
import pytest
import requests
from aiohttp import web

from fastgpu_airflow.testing.clock import Clock
from fastgpu_airflow.testing.oss import OssService, TokenExpired


def secret_of(access_key_id, token):
    if token == "expired":
        raise TokenExpired
    return {("id", None): "secret", ("STS.id", "token"): "secret"}.get((access_key_id, token))


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def service(tmp_path, clock):
    return OssService(tmp_path / "oss", clock, "cn-hangzhou", secret_of)


@pytest.fixture
def bucket(service):
    return service.create_bucket("demo")


@pytest.fixture
def endpoint(service, bucket):
    with asyncio.Runner() as runner:
        server = web.AppRunner(service.app(), access_log=None, shutdown_timeout=0.1)
        runner.run(server.setup())
        runner.run(web.TCPSite(server, "127.0.0.1", 0).start())
        loop = runner.get_loop()
        thread = threading.Thread(target=loop.run_forever)
        thread.start()
        yield f"http://127.0.0.1:{server.addresses[0][1]}"
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        runner.run(server.cleanup())


@pytest.fixture
def http():
    with requests.Session() as session:
        session.trust_env = False
        yield session


@pytest.fixture
def connect(endpoint, http):
    def connect(auth=None, name="demo", region="cn-hangzhou"):
        session = oss2.Session()
        session.session = http
        return oss2.Bucket(
            auth or oss2.AuthV4("id", "secret"), endpoint, name, region=region, session=session
        )

    return connect


@pytest.fixture
def client(connect):
    return connect()


@pytest.fixture
def refusal():
    """Make an SDK call that must fail, and return its status and error code."""

    def refusal(function, *args, **kwargs):
        with pytest.raises(oss2.exceptions.OssError) as caught:
            function(*args, **kwargs)
        return caught.value.status, caught.value.code

    return refusal

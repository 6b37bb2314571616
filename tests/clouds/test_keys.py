"""Keys that fail to come, run out or are replaced while a run goes on."""

import asyncio
import dataclasses
import json
import time
import uuid
from types import SimpleNamespace

import pytest
from Tea.core import TeaCore
from Tea.exceptions import RetryError

from fastgpu_airflow.accounts.alibaba import AlibabaAccount
from fastgpu_airflow.clouds.alibaba.api import Api
from fastgpu_airflow.hooks.access import AirflowAccess
from fastgpu_airflow.lifecycle import steps
from fastgpu_airflow.lifecycle.fleet import Fleet
from fastgpu_airflow.specs.errors import ConfigError, TransientError
from fastgpu_airflow.stores.base import Vantage
from fastgpu_airflow.stores.oss_bucket import OssPlace
from tests.clouds.support import cancel, seconds_left, without_machines
from tests.harness import FAST, Harness, eventually

BRIEF = dataclasses.replace(FAST, retry=0.1)


def reply(status, body):
    return SimpleNamespace(status_code=status, body=json.dumps(body).encode())


def sts_answers(monkeypatch, answer):
    """Stands in for STS, with a role whose keys no other test has cached."""

    def send(*_):
        if isinstance(answer, Exception):
            raise answer
        return answer

    monkeypatch.setattr(TeaCore, "do_action", send)
    return f"acs:ram::1:role/{uuid.uuid4()}"


def issued(emulator, seconds):
    key, end = emulator.issue_sts_key(), time.gmtime(time.time() + seconds)
    fields = {"AccessKeyId": key.access_key_id, "AccessKeySecret": key.access_key_secret}
    fields |= {"SecurityToken": key.security_token, "Expiration": time.strftime("%Y-%m-%dT%H:%M:%SZ", end)}
    return reply(200, {"Credentials": fields})


def place(emulator, **fields):
    account = AlibabaAccount.parse({**emulator.connection_extra(), **fields})
    return OssPlace("oss://demo/run/", account, Vantage.ELSEWHERE, BRIEF)


@pytest.mark.parametrize(
    ("answer", "kind"),
    [
        (RetryError("GET /?Signature=hunter2"), TransientError),
        (reply(503, {"Code": "ServiceUnavailable", "Message": "hunter2"}), TransientError),
        (reply(400, {"Code": "Throttling.User", "Message": "hunter2"}), TransientError),
        (reply(403, {"Code": "NoPermission", "Message": "hunter2"}), ConfigError),
    ],
)
async def test_a_failed_refresh_is_sorted_and_never_quoted(api_emulator, monkeypatch, caplog, answer, kind):
    role = sts_answers(monkeypatch, answer)
    oss = place(api_emulator, role_arn=role)
    ecs = Api.ecs(AlibabaAccount.parse({**api_emulator.connection_extra(), "role_arn": role}), BRIEF)

    with pytest.raises(kind, match="role") as from_ecs:
        await ecs.call("DescribeZones")
    with pytest.raises(kind, match="role") as from_oss:
        list(oss.objects(""))
    with pytest.raises(kind, match="role") as from_grant:
        oss.form_grant()

    assert "hunter2" not in f"{from_ecs.value} {from_oss.value} {from_grant.value} {caplog.text}"


async def test_tending_outlives_any_failure(local, monkeypatch):
    async def fail(_):
        raise RuntimeError("hunter2")

    monkeypatch.setattr(Fleet, "tend", fail)
    local.set_timing(tend=0.01)
    async with local.controller.session(local.describe()):
        await local.until_logged("up to date: RuntimeError", times=2)
    assert "hunter2" not in local.text


def test_a_grant_ends_with_its_keys(api_emulator, monkeypatch):
    role = sts_answers(monkeypatch, issued(api_emulator, 3600))
    kinds = [{}, {"role_arn": role}, {"security_token": "fixed"}]
    seconds = [place(api_emulator, **fields).form_grant()["seconds"] for fields in kinds]
    assert seconds == pytest.approx([7 * 86400 - 300, 3600, 900], abs=120)


async def test_an_unwatched_job_is_stopped_and_saved_before_its_grant_ends(
    tmp_path, api_emulator, monkeypatch
):
    harness = Harness(tmp_path, {"cloud": "local"}, "oss://demo/run/", api_emulator)
    monkeypatch.setenv("FASTGPU_ROLE_ARN", sts_answers(monkeypatch, issued(api_emulator, 290)))
    run = harness.describe("sleep 600", nodes=1)

    await harness.step("launch", run)

    await eventually(lambda: b"lease_ended" in harness.stored().get("_state/indexes/0001/0.json", b""))
    assert (await harness.step("release", run))["outcome"] == "lease_ended"


async def test_prepare_warns_of_a_fixed_token(tmp_path, api_emulator, monkeypatch):
    harness = without_machines(tmp_path, api_emulator, monkeypatch)
    await harness.step("prepare", harness.describe())
    assert "security_token" not in harness.text
    key = api_emulator.issue_sts_key()
    for name in ("access_key_id", "access_key_secret", "security_token"):
        monkeypatch.setenv(f"ALIYUN_{name.upper()}", getattr(key, name))

    await harness.step("prepare", harness.describe())

    assert "security_token: its expiry is unknown" in harness.text


@pytest.mark.parametrize("cloud", ["alibaba", "local"])
async def test_a_watch_takes_up_a_key_that_is_rotated_under_it(alibaba, emulator, monkeypatch, cloud):
    """On local nodes the controller itself is never refused: only their uploads are."""
    if cloud == "local":
        alibaba.cluster = {"cloud": "local"}
    run = alibaba.describe("while true; do date +%s%N | tee $FASTGPU_OUTPUT_DIR/tick; sleep 2; done", nodes=1)
    controller = dataclasses.replace(alibaba.controller, access=AirflowAccess(run.conn_id))
    await alibaba.step("launch", run)
    async with controller.session(run) as session:
        watching = asyncio.create_task(steps.watch(session))
        await eventually(lambda: session.acknowledged)

        emulator.rotate_key()
        for name, value in emulator.environment().items():
            monkeypatch.setenv(name, value)
        rotated = time.time_ns()
        emulator.clock.advance(3600)

        await eventually(lambda: int(alibaba.stored().get("tick") or 0) > rotated)
        await eventually(lambda: all(left > 5400 for left in seconds_left(emulator)))
        assert not watching.done()
        await cancel(watching)
        assert (await asyncio.to_thread(session.records.journal)).running.number == 1

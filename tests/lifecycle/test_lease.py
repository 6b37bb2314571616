"""The expiry that watching moves on, and that ends nodes when nobody does."""

import asyncio
import threading

import pytest

from tests.clouds.support import cancel, seconds_left
from tests.harness import eventually

HOUR = 3600


async def test_watching_keeps_nodes_alive_past_their_first_expiry_and_no_longer(alibaba, emulator):
    run = alibaba.describe("echo begun; sleep 600", nodes=1)
    training = asyncio.create_task(alibaba.step("train", run))
    await alibaba.until_logged("begun")
    [instance] = emulator.instances

    for _ in range(3):
        emulator.clock.advance(HOUR)
        await eventually(lambda: seconds_left(emulator)[0] > 1.5 * HOUR)
    assert not training.done()

    await cancel(training)
    emulator.clock.advance(2 * HOUR + 120)
    assert (emulator.leaks(), instance.end_reason) == ([], "expired")


async def test_a_step_too_short_to_be_tended_still_renews_the_lease(alibaba, emulator):
    alibaba.set_timing(tend=HOUR)
    run = alibaba.describe(nodes=1, cluster={"lease": "1h"})
    await alibaba.step("provision", run)
    emulator.clock.advance(HOUR - 400)

    await alibaba.step("stage", run)

    assert seconds_left(emulator) == pytest.approx([HOUR], abs=180)


async def test_a_refused_renewal_is_reported_and_tried_again(alibaba, emulator):
    run = alibaba.describe("echo begun; sleep 600", nodes=1)
    training = asyncio.create_task(alibaba.step("train", run))
    await alibaba.until_logged("begun")
    emulator.faults.deny("ModifyInstanceAutoReleaseTime")
    emulator.clock.advance(HOUR)
    await alibaba.until_logged("Could not renew the nodes' lease")

    emulator.faults.clear()

    await eventually(lambda: seconds_left(emulator)[0] > 1.5 * HOUR)
    await cancel(training)


async def test_the_lease_is_renewed_while_other_calls_hold_every_thread(alibaba, emulator):
    run, outage_is_over = alibaba.describe(nodes=1), threading.Event()
    await alibaba.step("provision", run)
    async with alibaba.controller.session(run) as session:
        await session.fleet.ask((await session.fleet.nodes())[0], "status")
        for _ in range(32):
            asyncio.get_running_loop().run_in_executor(None, outage_is_over.wait)
        try:
            for _ in range(2):
                emulator.clock.advance(HOUR)
                await eventually(lambda: seconds_left(emulator)[0] > 1.5 * HOUR)
        finally:
            outage_is_over.set()

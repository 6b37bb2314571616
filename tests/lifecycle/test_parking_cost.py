"""Stopped nodes are not billed, though the journal is out of reach when they are stopped."""

import pytest

from fastgpu_airflow.specs.errors import ResultsAtRiskError


async def park_for_a_day(harness, run):
    harness.set_timing(retry=0.3)
    with harness.emulator.oss.faults.outage(), pytest.raises(ResultsAtRiskError):
        await harness.step("release", run)
    harness.set_timing(retry=10)
    harness.emulator.clock.advance(86400)


async def test_parked_days_count_neither_for_max_cost_nor_in_the_estimate(alibaba, emulator):
    run = alibaba.describe("sleep 600", nodes=1, max_cost=50)
    await alibaba.step("launch", run)
    emulator.clock.advance(3600)
    await alibaba.step("stop", run, 1)
    await alibaba.step("watch", run)
    await park_for_a_day(alibaba, run)
    await park_for_a_day(alibaba, run)

    assert await alibaba.step("launch", run) == 2

    await alibaba.step("stop", run, 2)
    await alibaba.step("watch", run)
    await park_for_a_day(alibaba, run)
    manifest = await alibaba.step("release", run)
    assert manifest["cost"]["estimate"] == pytest.approx(manifest["nodes"][0]["hourly_price"], rel=0.15)

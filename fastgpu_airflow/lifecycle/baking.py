"""Turning a node that is set up into an image for later runs, and pruning such images.

An image only saves time, so nothing here may fail a run or keep a GPU billed.
"""

import asyncio
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

from fastgpu_airflow.clouds.base import Bakery, Image, Node, bakery_of
from fastgpu_airflow.lifecycle.journal import Journal
from fastgpu_airflow.lifecycle.session import Session
from fastgpu_airflow.specs.errors import FastGPUError, PermanentError
from fastgpu_airflow.specs.outcome import Outcome

MAX_IMAGES = 5
MAX_DISUSE_DAYS = 14
#: How long a stopped node is left for its image to be made.
BAKING_SECONDS = 3 * 3600
# A run may be about to create nodes from an image that it has just chosen.
_IN_USE_SECONDS = 3600
# For so long after a node was left for baking, its image may have yet to be begun or listed.
_UNLISTED_SECONDS = 600


class Order(NamedTuple):
    """A node whose setup has succeeded, and the key of the image that it would give."""

    node: Node
    key: str


def order_for(session: Session, healthy: list[Node], journal: Journal | None) -> Order | None:
    job = journal.job if journal and journal.attempts else session.run.job
    # A job starts only after its setup.
    node = next((node for node in healthy if node.holds_results), None)
    has_failed = journal and journal.outcome is Outcome.SETUP_FAILED
    if bakery_of(session.cloud) and job and job.setup and node and not has_failed:
        return Order(node, _bakery(session).key(job.setup, node.offer.instance_type))
    return None


async def is_needed(session: Session, order: Order) -> bool:
    with _warning(session, "look for a baked image"):
        async with asyncio.timeout(session.timing.settle):  # The nodes are billed meanwhile.
            images = await _bakery(session).images()
        return not any(image.key == order.key for image in images)
    return False


async def bake(session: Session, order: Order) -> None:
    """The node has left the run if this worked, and otherwise may have."""
    await session.fleet.disconnect([order.node])
    with _warning(session, "bake an image"):
        await _bakery(session).bake(order.node, order.key, session.timing.now() + BAKING_SECONDS)
        session.log.info(
            "Baking an image of %s, which is stopped and expires in %d hours. The image's storage is billed "
            "until it is pruned, after %d days without use, or until `fastgpu drop --images`",
            order.node,
            BAKING_SECONDS // 3600,
            MAX_DISUSE_DAYS,
        )


async def prune(session: Session, used: Collection[str] = (), only_if_any: bool = False) -> None:
    """`used` has the keys that count as used just now."""
    if (bakery := bakery_of(session.cloud)) is None:
        return
    with _warning(session, "prune baked images"):
        images = await bakery.images()
        if only_if_any and not images:
            # The last one's snapshot may be left. An identity that never bakes need not be allowed to look.
            with suppress(PermanentError):
                await bakery.delete([])
            return
        in_use = [image for image in images if image.key in used and image.is_ready]
        for image in in_use:
            await bakery.note_use(image)
        now = session.timing.now()
        doomed = outdated([image._replace(used=now) if image in in_use else image for image in images], now)
        await _delete(bakery, doomed, images, now + BAKING_SECONDS - _UNLISTED_SECONDS)
        if doomed:
            session.log.info("Deleted the baked image(s) %s", ", ".join(image.id for image in doomed))


async def drop_all(session: Session) -> tuple[int, int]:
    """How many images were deleted, and how many could not be since they are still being made."""
    images = await _bakery(session).images()
    doomed = [image for image in images if not image.is_baking]
    await _delete(_bakery(session), doomed, images, float("inf"))
    return len(doomed), len(images) - len(doomed)


def outdated(images: list[Image], now: float) -> list[Image]:
    ready = sorted((image for image in images if image.is_ready), key=lambda image: image.used, reverse=True)
    failed = [image for image in images if not (image.is_ready or image.is_baking)]
    return failed + [
        image
        for place, image in enumerate(ready)
        if now - image.used > (MAX_DISUSE_DAYS * 86400 if place < MAX_IMAGES else _IN_USE_SECONDS)
    ]


async def _delete(bakery: Bakery, doomed: list[Image], images: list[Image], expiring_before: float) -> None:
    if not any(image.is_baking for image in images):
        await bakery.delete_sources(expiring_before)
    await bakery.delete(doomed)


def _bakery(session: Session) -> Bakery:
    bakery = bakery_of(session.cloud)
    assert bakery
    return bakery


@contextmanager
def _warning(session: Session, aim: str) -> Iterator[None]:
    try:
        yield
    except (FastGPUError, TimeoutError) as error:
        session.log.warning("Could not %s: %s", aim, str(error) or "no answer in time")

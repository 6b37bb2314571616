"""Moving a run's earlier result aside when it is repeated, so that no manifest ever covers mixed files."""

import asyncio
import json
from concurrent.futures import ThreadPoolExecutor

from fastgpu_airflow.agent import layout
from fastgpu_airflow.agent.wire import Json
from fastgpu_airflow.lifecycle.journal import Journal
from fastgpu_airflow.lifecycle.session import Session
from fastgpu_airflow.stores.base import THREADS, Store, write_links


async def make_way(session: Session) -> Journal:
    """Called just before nodes first write, so a repeat that gets no machines leaves the result in place."""
    journal = await asyncio.to_thread(session.records.require_journal)
    if journal.archive is None:
        return journal
    session.log.info("Moving the earlier result to %s", journal.archive)
    await asyncio.to_thread(move, session.store, journal.archive)
    return await session.record(lambda journal: setattr(journal, "archive", None))


def count(store: Store) -> int:
    """The number of the latest earlier result. People may have deleted others."""
    folders = (found.key.split("/")[1] for found in store.list(layout.PREVIOUS))
    return max((int(name) for name in folders if name.isdecimal()), default=0)


def move(store: Store, folder: str) -> None:
    """At every moment, at least one of the two places has a manifest over whole files."""
    if data := store.read(layout.MANIFEST):
        _copy(store, json.loads(data), folder)
        store.write(folder + layout.MANIFEST, data)
        store.delete([layout.MANIFEST])
    if data := store.read(folder + layout.MANIFEST):
        copied = {found.key.removeprefix(folder) for found in store.list(folder)}
        links = filter(store.accepts, _links(json.loads(data)))
        store.delete(sorted({*copied, *links}))


def _copy(store: Store, manifest: Json, folder: str) -> None:
    kept_apart = (layout.PREVIOUS, layout.STATE)
    files = [f for f in store.list() if not f.key.startswith(kept_apart) and f.key != layout.MANIFEST]
    with ThreadPoolExecutor(THREADS) as pool:
        list(pool.map(lambda found: store.join(folder + found.key, [(found.key, found.size)]), files))
    write_links(store, _links(manifest), {found.key: found.key for found in files}, folder)


def _links(manifest: Json) -> dict[str, str]:
    return {file["path"]: file["link"] for file in manifest["files"] if "link" in file}

"""Turning what nodes saved into the final layout, and writing the manifest last. It needs no node."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

from fastgpu_airflow.agent import layout
from fastgpu_airflow.agent.wire import Json
from fastgpu_airflow.lifecycle import archive
from fastgpu_airflow.lifecycle import manifest as manifests
from fastgpu_airflow.lifecycle.checkpoints import StoredCheckpoints
from fastgpu_airflow.lifecycle.inventory import Inventory, parts_of
from fastgpu_airflow.lifecycle.journal import Journal
from fastgpu_airflow.lifecycle.placement import Saved, Tree, keys_for, place_checkpoints, place_outputs
from fastgpu_airflow.lifecycle.session import Session
from fastgpu_airflow.specs.outcome import Outcome
from fastgpu_airflow.stores.base import THREADS, Store, write_links


async def commit(session: Session) -> Json | None:
    """The manifest, or None if the run never got as far as making anything."""
    return await asyncio.to_thread(_commit, session)


def _commit(session: Session) -> Json | None:
    store, records = session.store, session.records
    journal, manifest = records.journal(), records.manifest()
    if journal is None:
        return manifest
    if not journal.attempts:
        if journal.archive and manifest is None:
            archive.move(store, journal.archive)
        records.remove_working_files()
        return None
    if manifest is None:
        manifest = _assemble(session, journal)
        store.write(layout.MANIFEST, manifests.encode(manifest))
        session.log.info("Committed %d file(s) to %s", len(manifest["files"]), session.run.output)
        _warn_if_empty(session, manifest)
    kept = set(manifests.keys(manifest))
    store.delete([found.key for found in store.list(layout.NODES) if found.key not in kept])
    records.remove_working_files()
    return manifest


def _warn_if_empty(session: Session, manifest: Json) -> None:
    by_products = (layout.LOGS, layout.TENSORBOARD)
    is_empty = all(file["path"].startswith(by_products) for file in manifest["files"])
    if is_empty and manifest["outcome"] == Outcome.SUCCEEDED:
        session.log.warning(
            "The job succeeded, but wrote nothing to $FASTGPU_OUTPUT_DIR or $FASTGPU_CHECKPOINT_DIR. "
            "Files that it wrote elsewhere are not saved"
        )


def _assemble(session: Session, journal: Journal) -> Json:
    store, tree = session.store, Tree()
    inventory = Inventory.take(store)
    with ThreadPoolExecutor(THREADS) as pool:
        unhashed = [key for key, entry in inventory.files.items() if not {"sha256", "link"} & entry.keys()]
        for key, digest in zip(unhashed, pool.map(store.sha256, unhashed), strict=True):
            inventory.files[key]["sha256"] = digest
        _fail_if_damaged(journal, inventory)
        place_outputs(tree, inventory.files)
        _place_checkpoints(tree, StoredCheckpoints(session), journal)
        store.delete(inventory.stale)
        links = {path: saved.entry["link"] for path, saved in tree.files.items() if "link" in saved.entry}
        keys = keys_for(tree.files.keys() - links.keys(), store.accepts)
        absent = sorted(path for path, key in keys.items() if not tree.files[path].lies_at(key))
        list(pool.map(lambda path: _materialise(store, keys[path], tree.files[path]), absent))
    write_links(store, links, keys)
    return manifests.build(journal, tree, keys, archive.count(store), session.timing.now())


def _fail_if_damaged(journal: Journal, inventory: Inventory) -> None:
    for key, entry in inventory.unconfirmed.items():
        intact = inventory.files.get(key, {}).get("sha256") == entry["sha256"]
        if not intact and journal.outcome is Outcome.SUCCEEDED:
            journal.outcome = Outcome.FAILED
            journal.message = f"the job succeeded, but {key!r} was changed or deleted in the store afterwards"


def _place_checkpoints(tree: Tree, checkpoints: StoredCheckpoints, journal: Journal) -> None:
    cuts = checkpoints.whole(journal)[::-1]
    folders = [
        (f"{layout.OLDER_CHECKPOINTS}{age}/" if age else layout.CHECKPOINTS, cut)
        for age, cut in enumerate(cuts)
    ]
    if last := checkpoints.last_state(journal):
        folders.append((layout.UNPROVEN_CHECKPOINTS, last))
    place_checkpoints(tree, ((folder, checkpoints.snapshots(cut)) for folder, cut in folders))


def _materialise(store: Store, key: str, saved: Saved) -> None:
    store.join(key, parts_of(saved.key, saved.entry), executable=saved.entry.get("executable", False))

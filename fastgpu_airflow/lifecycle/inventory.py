"""What nodes have saved under an output: their indexes, checked against what the store really has."""

import json
from dataclasses import dataclass, field
from typing import Self

from fastgpu_airflow.agent import layout
from fastgpu_airflow.agent.files import is_safe
from fastgpu_airflow.agent.wire import Json
from fastgpu_airflow.stores.base import Store


@dataclass
class Inventory:
    store: Store
    #: An entry for each key. One that no index accounts for has a size and a version, but no digest.
    files: dict[str, Json] = field(default_factory=dict)
    #: Objects that the job had removed again.
    stale: list[str] = field(default_factory=list)
    #: What nodes vouched for in their last indexes, but the store lacks or has in another version.
    unconfirmed: dict[str, Json] = field(default_factory=dict)

    @classmethod
    def take(cls, store: Store) -> Self:
        inventory = cls(store)
        listing = {found.key: found for found in store.list() if not found.key.startswith(layout.PREVIOUS)}
        claimed: dict[str, Json] = {}
        removed: dict[str, str | None] = {}
        vouched: dict[str, bool] = {}
        for index_key in sorted(key for key in listing if key.startswith(layout.INDEXES)):
            index = json.loads(store.read(index_key) or "{}")
            for key in index["removed"]:
                claimed.pop(key, None)
            removed |= index["removed"]
            claimed |= {key: entry for key, entry in index["files"].items() if is_safe(key)}
            vouched |= dict.fromkeys(index["files"], index["ending"] is not None)
        for key, entry in claimed.items():
            if "version" in entry:
                present = key in listing and listing[key].version == entry["version"]
            else:
                present = all(part in listing for part, _ in entry.get("parts", ()))
            if present:
                inventory.files[key] = entry
            elif vouched[key]:
                inventory.unconfirmed[key] = entry
        for key, found in listing.items():
            if key.startswith((layout.STATE, *layout.MADE_AT_COMMIT)) or "version" in inventory.files.get(
                key, ()
            ):
                continue
            if removed.get(key) == found.version:
                inventory.stale.append(key)
            else:  # Sent after the last index that a lost node wrote.
                inventory.files.setdefault(key, {"size": found.size, "version": found.version})
        return inventory

    def output_items(self, rank: int) -> list[Json]:
        owned = ((key, layout.output_of(key)) for key in self.files)
        return [
            fetch_item(self.store, owner[1], key, self.files[key])
            for key, owner in owned
            if owner and owner[0] == rank
        ]


def parts_of(key: str, entry: Json) -> list[tuple[str, int]]:
    return [(part, size) for part, size in entry.get("parts", [(key, entry["size"])])]


def fetch_item(store: Store, path: str, key: str, entry: Json) -> Json:
    """For a node to get a saved file back."""
    if "link" in entry:
        return {"path": path, "link": entry["link"], "entry": entry}
    item = {
        "path": path,
        "version": entry.get("sha256") or entry["version"],
        "executable": entry.get("executable", False),
        "sources": [store.source(part, size) for part, size in parts_of(key, entry)],
    }
    return {**item, "entry": entry} if "sha256" in entry else item

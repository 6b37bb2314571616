"""Local inputs and outputs, served to nodes that cannot see this machine's disk."""

from pathlib import Path

from fastgpu_airflow.agent.sinks import write_file
from fastgpu_airflow.agent.sources import RELAY_BYTES, read_unchanged
from fastgpu_airflow.agent.wire import AgentError, Json


class Relay:
    """A node may read only the files that it was told to fetch, and write only below the output."""

    def __init__(self) -> None:
        self._readable: set[str] = set()
        self._output: Path | None = None

    def allow_reading(self, items: list[Json]) -> None:
        self._readable.update(s["file"] for item in items for s in item.get("sources", ()) if s.get("relay"))

    def allow_writing(self, grant: Json) -> None:
        self._output = Path(grant["folder"]) if grant.get("relay") else None

    def serve(self, op: str, args: Json, blob: bytes) -> tuple[Json, bytes]:
        if op == "read" and args["source"]["file"] in self._readable and 0 <= args["length"] <= RELAY_BYTES:
            return {}, b"".join(read_unchanged(args["source"], args["offset"], args["length"]))
        if op == "write" and self._output:
            return {"version": write_file(self._output, args["key"], [blob], args["executable"])}, b""
        raise AgentError("this controller does not offer that file")

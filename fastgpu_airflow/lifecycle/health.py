"""Whether nodes are fit to train on."""

from fastgpu_airflow.agent.wire import Json
from fastgpu_airflow.clouds.base import Node
from fastgpu_airflow.lifecycle.session import Session
from fastgpu_airflow.specs.errors import NodeLostError
from fastgpu_airflow.waiting import ticks, together

_MIN_FREE_BYTES = 256 << 20


async def check(session: Session, nodes: list[Node]) -> None:
    """Wait for the nodes to boot. Raises NodeLostError for one that is unfit."""
    if session.healthy.issuperset(node.id for node in nodes):
        return
    reports = await together(_booted(session, node) for node in nodes)
    if len(nodes) > 1:
        await _check_peers(session, nodes, reports)
    session.healthy.update(node.id for node in nodes)


def gpu_fault(node: Node, report: Json) -> str | None:
    if len(report["gpus"]) < node.offer.gpus:
        return f"{node} lists {len(report['gpus'])} of its {node.offer.gpus} GPUs"
    if errors := sum(gpu["ecc_errors"] for gpu in report["gpus"]):
        return f"{node} has a GPU with {errors} uncorrected ECC error(s)"
    return None


async def _booted(session: Session, node: Node) -> Json:
    # The driver may come up later than SSH does, and later still if the image installs it at first boot.
    async for _ in ticks(session.timing.boot, session.timing.poll):
        report: Json = await session.fleet.ask(node, "inspect")
        age = session.timing.now() - (node.created or 0)
        if report["gpus"] or not node.offer.gpus or age > session.timing.boot + 60:
            break
    if fault := gpu_fault(node, report):
        raise NodeLostError(node.id, fault)
    if report["free_bytes"] < _MIN_FREE_BYTES:
        raise NodeLostError(node.id, f"{node} has only {report['free_bytes'] >> 20} MiB of disk free")
    return report


async def _check_peers(session: Session, nodes: list[Node], reports: list[Json]) -> None:
    """Each node tries both of its neighbours, so one that is cut off stands out with the most failures."""
    known = session.fleet.known
    peers = [
        (known.get(n.id, n).address, report["probe_port"]) for n, report in zip(nodes, reports, strict=True)
    ]
    pairs = [(rank, [(rank - 1) % len(nodes), (rank + 1) % len(nodes)]) for rank in range(len(nodes))]
    answers = await together(
        session.fleet.ask(nodes[r], "reach", peers=[peers[o] for o in to]) for r, to in pairs
    )
    failures = [
        end
        for (rank, others), answer in zip(pairs, answers, strict=True)
        for other, reached in zip(others, answer["reached"], strict=True)
        if not reached
        for end in (other, rank)
    ]
    if failures:
        worst = max(failures, key=failures.count)
        message = (
            f"{nodes[worst]} at {peers[worst][0]} and its peers cannot reach each other; check the firewall"
        )
        raise NodeLostError(nodes[worst].id, message)

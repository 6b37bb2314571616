import socket
from contextlib import closing, contextmanager, suppress

import pytest

from fastgpu_airflow.agent.crc import crc64
from fastgpu_airflow.agent.peers import Peer, PeerServer
from fastgpu_airflow.agent.pieces import cut
from fastgpu_airflow.agent.sources import Stream
from fastgpu_airflow.agent.wire import AgentError


@pytest.fixture
def server():
    @contextmanager
    def supply(request, wanted, beat):
        server.asked.append(wanted[0])
        beat()
        yield Stream(iter([b"he", b"llo"]), claimed_crc=7) if wanted[0] == "here" else None

    server = PeerServer("127.0.0.1", supply)
    server.asked = []
    return server


def pull(card, *paths):
    pieces = [cut({"path": path, "version": "1", "sources": [{"size": 5}]})[0] for path in paths]
    with closing(Peer(card, lambda: None)) as peer, peer.pulling({}, pieces) as streams:
        return [s and (b"".join(s.blocks), s.own_crc, s.claimed_crc) for s in streams]


def test_pieces_come_in_order_with_their_checksums(server):
    assert pull(server.card, "absent", "here") == [None, (b"hello", crc64(b"hello"), 7)]


def test_a_server_with_another_token_is_not_trusted(server):
    with pytest.raises(AgentError, match="not a node of this cluster"):
        pull({**server.card, "token": "00" * 32}, "here")


def test_nothing_is_served_without_the_token_even_to_a_client_that_echoes(server):
    address = server.card["address"], server.card["port"]
    with socket.create_connection(address) as client, client.makefile("rwb", buffering=0) as stream:
        for _ in range(2):
            stream.write(client.recv(32, socket.MSG_WAITALL))
        with suppress(ConnectionError):
            stream.write(b'{"pieces": [["here", "1", 0, 0, 5]]}\n')
            assert stream.read(1) == b""

    assert server.asked == []


def test_a_node_with_a_public_address_shares_nothing(monkeypatch):
    listen = socket.create_server
    monkeypatch.setattr(socket, "create_server", lambda address, **options: listen(("127.0.0.1", 0)))
    card = PeerServer("47.96.0.1", None).card

    with pytest.raises(AgentError):
        pull({**card, "address": "127.0.0.1"}, "here")
    assert card["token"] is None

import socket
from unittest import mock

import pytest


@pytest.fixture
def beneath_the_guard(monkeypatch):
    """Replace the real calls, so that nothing leaves this process even if the guard fails."""
    calls = mock.Mock()
    monkeypatch.setattr(socket.socket, "connect", calls.connect)
    monkeypatch.setattr(socket, "getaddrinfo", calls.getaddrinfo)
    return calls


@pytest.fixture
def loopback_only(beneath_the_guard, loopback_only):
    """The real fixture, set up after the stand-ins."""


def test_only_loopback_gets_past_the_guard(beneath_the_guard, loopback_only):
    with socket.socket() as client:
        with pytest.raises(PermissionError, match="only reach loopback"):
            client.connect(("192.0.2.1", 80))
        with pytest.raises(socket.gaierror, match="only reach loopback"):
            socket.getaddrinfo("example.invalid", 80)
        assert beneath_the_guard.mock_calls == []
        client.connect(("127.1.2.3", 80))
    assert beneath_the_guard.connect.called

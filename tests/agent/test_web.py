"""The agent's HTTP client, against a server that sends exact bytes."""

import socket
import threading
from contextlib import suppress

import pytest

from fastgpu_airflow.agent import web
from fastgpu_airflow.agent.wire import AgentError

OK = b"HTTP/1.1 200 OK\r\n"
CHUNKED = OK + b"Transfer-Encoding: chunked\r\n\r\n"


@pytest.fixture
def serve():
    """Each argument is one connection's replies, after which it is closed. None is silence."""
    listener = socket.create_server(("127.0.0.1", 0))

    def answer(conversations):
        for replies in conversations:
            with suppress(OSError), listener.accept()[0] as connection:
                for reply in replies:
                    connection.recv(65536)
                    if reply:
                        connection.sendall(reply)

    def serve(*conversations):
        threading.Thread(target=answer, args=(conversations,), daemon=True).start()
        return f"http://127.0.0.1:{listener.getsockname()[1]}/x"

    with listener:
        yield serve
    while web._kept.connections:
        web._kept.connections.popitem()[1].close()


def get(url):
    with web.request("GET", url, {}) as response:
        return b"".join(iter(lambda: response.read(2), b""))


@pytest.mark.parametrize(
    "reply",
    [
        OK + b"content-LENGTH:5\r\n\r\nhello",
        b"HTTP/1.1 103 Early Hints\r\nLink: x\r\n\r\nHTTP/1.1 200\nContent-Length: 5\n\nhello",
        CHUNKED + b"3;note\r\nhel\r\n2\r\nlo\r\n0\r\nTrailer: x\r\n\r\n",
    ],
)
def test_a_body_of_known_end_leaves_the_connection_for_the_next_request(serve, reply):
    url = serve([reply, reply])

    assert [get(url), get(url)] == [b"hello", b"hello"]


@pytest.mark.parametrize(
    "reply",
    [
        OK + b"\r\nhello",
        OK + b"Connection: Close\r\nContent-Length: 5\r\n\r\nhello",
        b"HTTP/1.0 200 OK\r\nContent-Length: 5\r\n\r\nhello",
    ],
)
def test_a_connection_that_the_server_ends_is_not_used_again(serve, reply):
    url = serve([reply], [reply])

    assert [get(url), get(url)] == [b"hello", b"hello"]


@pytest.mark.parametrize(
    "reply",
    [
        b"SSH-2.0\r\n",
        OK + b"Content-Le",
        OK + b"Content-Length: 6\r\n\r\nhello",
        OK + b"Content-Length: -1\r\n\r\n",
        OK + b"A: b\r\n" * 1000,
        CHUNKED + b"5\r\nhello\r\n",
        CHUNKED + b"6\r\nhello",
        CHUNKED + b"4\r\nhello\r\n0\r\n\r\n",
        CHUNKED + b"-5\r\nhello\r\n0\r\n\r\n",
    ],
    ids=range(9),
)
def test_a_damaged_reply_is_an_error_worth_another_try(serve, reply):
    with pytest.raises(AgentError, match=r"127\.0\.0\.1: ") as error:
        get(serve([reply]))
    assert not error.value.permanent


def test_silence_is_not_taken_for_the_end_of_a_body(serve, monkeypatch):
    monkeypatch.setattr(web, "_TIMEOUT", 0.1)

    with pytest.raises((AgentError, TimeoutError)):
        get(serve([OK + b"\r\nhello", None]))


@pytest.mark.parametrize(("path", "value"), [(" y", "z"), ("\r\nA: b", "z"), ("", "z\nA: b")])
def test_text_cannot_break_out_of_its_place_in_a_request(serve, path, value):
    with pytest.raises(AgentError, match="cannot carry"), web.request("GET", serve() + path, {"A": value}):
        pass


def test_an_expired_token_is_left_to_the_controller_at_once(serve):
    url = serve([b"HTTP/1.1 403 No\r\n\r\n<Code>SecurityTokenExpired</Code>"], [OK + b"\r\n"])

    with pytest.raises(AgentError, match="403: SecurityTokenExpired") as error:
        web.retrying(lambda: get(url), 60)
    assert not error.value.permanent

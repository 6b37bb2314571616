"""HTTP for transfers: one kept connection per thread and host, and errors that never quote a signed URL."""

from __future__ import annotations

import base64
import http.client
import random
import re
import ssl
import threading
import time
from contextlib import contextmanager
from functools import lru_cache
from typing import Callable, Iterable, Iterator, TypeVar
from urllib.parse import SplitResult, quote, unquote, urljoin, urlsplit
from urllib.request import getproxies, proxy_bypass

from .wire import AgentError

T = TypeVar("T")
CRC_HEADER = "x-oss-hash-crc64ecma"
_TIMEOUT = 60
_MAX_REDIRECTS = 10
# A step that is tried again signs with fresh keys.
_PASSING_CODES = ("RequestTimeout", "SecurityTokenExpired")
_MEANINGS = {412: "the file changed while it was being fetched", 416: "the file is empty or has shrunk"}
_tls = lru_cache(maxsize=1)(ssl.create_default_context)


class _Kept(threading.local):
    def __init__(self) -> None:
        self.connections: dict[tuple[str, str], http.client.HTTPConnection] = {}


_kept = _Kept()


@contextmanager
def request(
    method: str, url: str, headers: dict[str, str], body: Iterable[bytes] | None = None
) -> Iterator[http.client.HTTPResponse]:
    """A successful response. Read it to its end, so that the connection can be used again."""
    for _ in range(_MAX_REDIRECTS):
        target = urlsplit(url)
        host = (target.scheme, target.netloc)
        connection = _kept.connections.pop(host, None) or _connect(target)
        try:
            path = (target.path or "/") + ("?" + target.query if target.query else "")
            connection.request(method, path, body, {**headers, **_basic("Authorization", target)})
            response = connection.getresponse()
            if method == "GET" and response.status // 100 == 3 and "Location" in response.headers:
                url = _redirected(target, response.headers["Location"])
                continue
            if response.status >= 300:
                raise _refusal(target, response)
            yield response
            if response.isclosed():
                _kept.connections[host] = connection
            return
        except ssl.SSLCertVerificationError as error:
            reason = f"its certificate is not trusted: {error.verify_message}"
            raise AgentError(f"{target.hostname}: {reason}", permanent=True) from None
        except (ConnectionError, http.client.HTTPException) as error:
            raise AgentError(f"{target.hostname}: {type(error).__name__}") from None
        finally:
            if host not in _kept.connections:
                connection.close()
    raise AgentError(f"{target.hostname} redirects without end", permanent=True)


def retrying(action: Callable[[], T], seconds: float) -> T:
    """`seconds` count from the first failure, so that even a timeout is tried again."""
    deadline, pause = None, 0.02
    while True:
        try:
            return action()
        except (AgentError, OSError) as error:
            deadline = deadline or time.monotonic() + seconds
            if is_hopeless(error) or time.monotonic() + pause > deadline:
                raise
        time.sleep(pause * random.uniform(0.5, 1))
        pause = min(pause * 3, 10)


def is_hopeless(error: Exception) -> bool:
    # A full or forbidden disk names its file; the network does not.
    return bool(getattr(error, "permanent", False) or getattr(error, "filename", None))


def escape(url: str, encoding: str = "utf-8") -> str:
    """Escape what a browser would, and nothing that a signature may cover."""
    return quote(url, safe="%/:?#&=@+,;!$'()*[]~", encoding=encoding)


def _redirected(origin: SplitResult, location: str) -> str:
    url = urljoin(origin.geturl(), escape(location, "latin-1"))  # As which http.client read the header.
    if urlsplit(url).scheme not in ("https", origin.scheme):
        raise AgentError(f"{origin.hostname} redirects to an address that is not HTTPS", permanent=True)
    return url


def _connect(target: SplitResult) -> http.client.HTTPConnection:
    host = target.netloc.rpartition("@")[2]
    if target.scheme == "http":
        return http.client.HTTPConnection(host, timeout=_TIMEOUT)
    proxy_url = getproxies().get("https")
    if not proxy_url or proxy_bypass(host):
        return http.client.HTTPSConnection(host, timeout=_TIMEOUT, context=_tls())
    proxy = urlsplit(proxy_url if "://" in proxy_url else "http://" + proxy_url)
    connection = http.client.HTTPSConnection(
        proxy.hostname or "", proxy.port or 80, timeout=_TIMEOUT, context=_tls()
    )
    connection.set_tunnel(host, headers=_basic("Proxy-Authorization", proxy))
    return connection


def _basic(header: str, url: SplitResult) -> dict[str, str]:
    if url.username is None:
        return {}
    login = unquote(f"{url.username}:{url.password or ''}")
    return {header: "Basic " + base64.b64encode(login.encode()).decode()}


def _refusal(target: SplitResult, response: http.client.HTTPResponse) -> AgentError:
    code = re.search(rb"<Code>([\w.]+)</Code>", response.read(4096))
    reason = code[1].decode() if code else response.reason
    passing = response.status >= 500 or response.status in (408, 429) or reason in _PASSING_CODES
    reason = _MEANINGS.get(response.status, reason)
    return AgentError(f"{target.hostname} answered {response.status}: {reason}", permanent=not passing)

"""One file at an HTTPS address."""

import re
from collections.abc import Iterator
from email.message import Message
from urllib.parse import quote, unquote, urlsplit

from fastgpu_airflow.agent import web
from fastgpu_airflow.agent.wire import AgentError, Json
from fastgpu_airflow.specs.errors import ConfigError
from fastgpu_airflow.specs.run import redact
from fastgpu_airflow.specs.timing import Timing


class UrlSource:
    """`#sha256=...` at the end of the URL has the download checked against that digest."""

    def __init__(self, location: str, timing: Timing) -> None:
        url, _, self._fragment = location.partition("#")
        self._url = quote(url, safe="%/:?&=@+,;!$'()*[]~")
        self._shown, self._timing = redact(url), timing

    def items(self) -> Iterator[Json]:
        digest = re.fullmatch(r"(?:sha256=([0-9a-f]{64}))?", self._fragment.lower())
        if digest is None:
            raise ConfigError(f"{self._shown}: after '#', write sha256= and 64 hexadecimal digits")
        try:
            # A GET, because a signed URL is good for one method only.
            headers = web.retrying(self._first_byte, self._timing.retry / 15)
        except (AgentError, OSError, ValueError) as error:
            raise ConfigError(f"{self._shown} cannot be fetched: {error}") from None
        total = headers.get("Content-Range", "").rpartition("/")[2]
        length = total if "Content-Range" in headers else headers.get("Content-Length", "")
        etag = headers.get("ETag", "")
        source = {
            "url": self._url,
            "size": int(length) if length.isdecimal() else None,
            "unranged": not total.isdecimal(),
            "headers": {"If-Match": etag} if etag.startswith('"') else {},
        }
        name = unquote(urlsplit(self._url).path).rpartition("/")[2].strip(".") or "download"
        version = f"{etag} {headers.get('Last-Modified')} {length} {self._fragment}"
        yield {"path": name, "version": version, "sha256": digest[1], "sources": [source]}

    def sign(self, item: Json) -> Json:
        return item

    def _first_byte(self) -> Message:
        headers = {"Range": "bytes=0-0", "Accept-Encoding": "identity", "User-Agent": "fastgpu"}
        with web.request("GET", self._url, headers) as response:
            return response.headers

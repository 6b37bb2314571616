"""XML replies and request documents."""

from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from xml.etree import ElementTree
from xml.sax.saxutils import escape

from aiohttp import web

from .errors import OssError


def element(name: str, /, *children: str, **fields: object) -> str:
    """Render an element: first ``fields`` as text elements, leaving out ``None``, then ``children``."""
    return f"<{name}>{''.join(_text_elements(fields))}{''.join(children)}</{name}>"


def xml_reply(root: str, headers: Mapping[str, str] | None = None, status: int = 200) -> web.Response:
    body = f'<?xml version="1.0" encoding="UTF-8"?>\n{root}'.encode(errors="replace")
    return web.Response(status=status, body=body, headers=headers, content_type="application/xml")


def parse(body: bytes, root_name: str) -> ElementTree.Element:
    try:
        root = ElementTree.fromstring(body)
    except ElementTree.ParseError:
        root = None
    if root is None or root.tag != root_name:
        raise OssError("MalformedXML", f"The body is not a well-formed {root_name} document.")
    return root


def iso_time(timestamp: float) -> str:
    return datetime.fromtimestamp(timestamp, UTC).strftime("%Y-%m-%dT%H:%M:%S.000Z")


def _text_elements(fields: Mapping[str, object]) -> Iterable[str]:
    for name, value in fields.items():
        if value is not None:
            text = str(value).lower() if isinstance(value, bool) else escape(str(value))
            yield f"<{name}>{text}</{name}>"

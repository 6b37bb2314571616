"""Signature version 4, in a header or in a presigned URL."""

import hashlib
import hmac
import re
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import datetime
from urllib.parse import quote

from aiohttp import web

from ..clock import Clock
from .errors import OssError, bounded_integer

ALGORITHM = "OSS4-HMAC-SHA256"
MAX_LIFETIME = 7 * 24 * 3600
MAX_SKEW = 15 * 60
_UNSIGNED = "UNSIGNED-PAYLOAD"

SecretLookup = Callable[[str, str | None], str | None]


class TokenExpired(Exception):
    """Raised by a secret look-up when the security token is known but has run out."""


@dataclass(frozen=True)
class Claim:
    """Who says they signed, when, and the signature that should prove it."""

    credential: str
    date: str
    signature: str
    token: str | None

    @classmethod
    def from_fields(cls, fields: Mapping[str, str]) -> "Claim":
        """Read the claim of a presigned URL or a form."""
        if "OSSAccessKeyId".lower() in map(str.lower, fields):
            raise _version_1_refused()
        if "x-oss-signature" not in fields:
            raise OssError("AccessDenied", "Anonymous access to this bucket is forbidden.")
        if fields.get("x-oss-signature-version") != ALGORITHM:
            raise OssError("InvalidArgument", f"x-oss-signature-version must be {ALGORITHM}.")
        return cls(
            fields.get("x-oss-credential", ""),
            fields.get("x-oss-date", ""),
            fields["x-oss-signature"],
            fields.get("x-oss-security-token"),
        )

    @property
    def scope(self) -> str:
        return self.credential.partition("/")[2]

    @property
    def signed_at(self) -> float:
        try:
            if re.fullmatch(r"\d{8}T\d{6}Z", self.date):
                return datetime.fromisoformat(self.date).timestamp()
        except ValueError:
            pass
        raise OssError("InvalidArgument", "x-oss-date must look like 20260102T030405Z.")


@dataclass(frozen=True)
class Authenticator:
    """Checks signatures and their lifetimes for one region."""

    clock: Clock
    region: str
    secret_of: SecretLookup

    def check_request(self, request: web.Request, resource: str, query: Mapping[str, str]) -> None:
        """Refuse the request unless its signature covers ``resource`` and is still valid."""
        if "Authorization" not in request.headers:
            claim = Claim.from_fields(query)
            lifetime = bounded_integer("x-oss-expires", query.get("x-oss-expires", ""), 1, MAX_LIFETIME)
            self.check_unexpired(claim, claim.signed_at + lifetime)
            additional_headers = query.get("x-oss-additional-headers", "")
        elif "x-oss-signature" in query:
            raise OssError("InvalidArgument", "A request is signed in its header or its URL, not both.")
        else:
            claim, additional_headers = _parse_authorization(request.headers)
            if abs(time.time() - claim.signed_at) > MAX_SKEW:
                raise _too_skewed()
        canonical = _canonical_request(request, resource, query, additional_headers)
        digest = hashlib.sha256(_raw(canonical)).hexdigest()
        self.check_signature(claim, "\n".join([ALGORITHM, claim.date, claim.scope, digest]))

    def check_signature(self, claim: Claim, text: str) -> None:
        """Refuse the claim unless its signature is that of ``text``."""
        scope = [claim.date[:8], self.region, "oss", "aliyun_v4_request"]
        if claim.scope != "/".join(scope):
            raise OssError("InvalidArgument", f"The credential's scope must be {'/'.join(scope)}.")
        try:
            secret = self.secret_of(claim.credential.partition("/")[0], claim.token)
        except TokenExpired:
            raise OssError("SecurityTokenExpired", "The security token you provided has expired.") from None
        if secret is None:
            raise OssError("InvalidAccessKeyId", "The OSS Access Key Id you provided does not exist.")
        digest = _raw("aliyun_v4" + secret)
        for part in [*scope, text]:
            digest = hmac.digest(digest, _raw(part), "sha256")
        if not hmac.compare_digest(digest.hex().encode(), _raw(claim.signature)):
            raise OssError("SignatureDoesNotMatch", "The signature we calculated does not match yours.")

    def check_unexpired(self, claim: Claim, deadline: float) -> None:
        """Refuse a grant past its deadline.

        Clients date grants in real time, so only later jumps of the clock age one. Dates are in whole
        seconds: a grant signed in the same second as a jump counts as signed before it.
        """
        now, signed_at = time.time(), claim.signed_at
        if signed_at > now + MAX_SKEW:
            raise _too_skewed()
        if now + self.clock.skipped_since(signed_at) > deadline:
            raise OssError("AccessDenied", "Request has expired.")


def _parse_authorization(headers: Mapping[str, str]) -> tuple[Claim, str]:
    algorithm, _, rest = headers["Authorization"].partition(" ")
    if algorithm == "OSS":
        raise _version_1_refused()
    parts = dict(re.findall(r"(\w+)=([^,\s]*)", rest))
    if algorithm != ALGORITHM or not {"Credential", "Signature"} <= parts.keys():
        raise OssError("InvalidArgument", "The Authorization header is invalid.")
    if headers.get("x-oss-content-sha256") != _UNSIGNED:
        raise OssError("InvalidArgument", f"x-oss-content-sha256 must be {_UNSIGNED}.")
    date, token = headers.get("x-oss-date", ""), headers.get("x-oss-security-token")
    return Claim(parts["Credential"], date, parts["Signature"], token), parts.get("AdditionalHeaders", "")


def _canonical_request(
    request: web.Request, resource: str, query: Mapping[str, str], additional_headers: str
) -> str:
    parameters = sorted(
        (quote(_raw(name), safe=""), quote(_raw(value), safe=""))
        for name, value in query.items()
        if name != "x-oss-signature"
    )
    named = {"content-type", "content-md5", *additional_headers.split(";")}
    headers = sorted((name.lower(), value.strip()) for name, value in request.headers.items())
    return "\n".join(
        [
            request.method,
            quote(_raw(resource)),
            "&".join(f"{name}={value}" if value else name for name, value in parameters),
            "".join(
                f"{name}:{value}\n" for name, value in headers if name in named or name.startswith("x-oss-")
            ),
            additional_headers,
            _UNSIGNED,
        ]
    )


def _raw(text: str) -> bytes:
    """Return the bytes that came over the wire, valid UTF-8 or not."""
    return text.encode(errors="surrogateescape")


def _version_1_refused() -> OssError:
    return OssError("AccessDenied", "Signature version 1 is not available to this account; use version 4.")


def _too_skewed() -> OssError:
    return OssError("RequestTimeTooSkewed", "The request time is too far from the current time.")

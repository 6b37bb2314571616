"""Checks the ACS3-HMAC-SHA256 signature of ECS and VPC calls."""

from __future__ import annotations

import calendar
import hashlib
import hmac
import re
import time
from collections.abc import Mapping, Sequence
from urllib.parse import quote

from ..keyring import Keyring
from ..oss import TokenExpired
from .rpc import TIME_FORMAT, ApiError

_ALGORITHM = "ACS3-HMAC-SHA256"
_AUTHORIZATION = re.compile(rf"{_ALGORITHM} Credential=([^,]+),SignedHeaders=([^,]+),Signature=([0-9a-f]+)")
_ALWAYS_SIGNED = {"host", "x-acs-action", "x-acs-version", "x-acs-date", "x-acs-signature-nonce"}
_MAX_SKEW_SECONDS = 15 * 60


class SignatureChecker:
    def __init__(self, keyring: Keyring) -> None:
        self._keyring = keyring
        self._nonces: set[str] = set()

    def check(self, method: str, query: Mapping[str, str], headers: Mapping[str, str], body: bytes) -> None:
        """Raise the service's error unless the call is signed with a valid key."""
        authorization = _AUTHORIZATION.fullmatch(headers.get("authorization", ""))
        names = authorization[2].split(";") if authorization else []
        if (
            not authorization
            or not set(names) >= _ALWAYS_SIGNED
            or any(name not in headers for name in names)
        ):
            raise ApiError(400, "IncompleteSignature", "The request signature does not conform to standards.")
        secret = self._secret(authorization[1], headers.get("x-acs-security-token"))
        digest = hashlib.sha256(_canonical_request(method, query, headers, names, body).encode()).hexdigest()
        expected = hmac.new(secret.encode(), f"{_ALGORITHM}\n{digest}".encode(), hashlib.sha256).hexdigest()
        if not hmac.compare_digest(expected, authorization[3]):
            raise ApiError(
                400, "SignatureDoesNotMatch", "Specified signature does not match our calculation."
            )
        _check_date(headers["x-acs-date"])
        if (nonce := headers["x-acs-signature-nonce"]) in self._nonces:
            raise ApiError(400, "SignatureNonceUsed", "Specified signature nonce was used already.")
        self._nonces.add(nonce)

    def _secret(self, access_key_id: str, security_token: str | None) -> str:
        try:
            secret = self._keyring.secret_of(access_key_id, security_token)
        except TokenExpired:
            raise ApiError(
                400, "InvalidSecurityToken.Expired", "Specified SecurityToken is expired."
            ) from None
        if secret is None:
            raise ApiError(404, "InvalidAccessKeyId.NotFound", "Specified access key is not found.")
        return secret


def _canonical_request(
    method: str, query: Mapping[str, str], headers: Mapping[str, str], signed: Sequence[str], body: bytes
) -> str:
    return "\n".join(
        [
            method,
            "/",
            "&".join(f"{quote(key, safe='')}={quote(query[key], safe='')}" for key in sorted(query)),
            "".join(f"{name}:{headers[name].strip()}\n" for name in signed),
            ";".join(signed),
            hashlib.sha256(body).hexdigest(),
        ]
    )


def _check_date(date: str) -> None:
    try:
        signed_at = calendar.timegm(time.strptime(date, TIME_FORMAT))
    except ValueError:
        raise ApiError(
            400, "InvalidTimeStamp.Format", "Specified time stamp is not well formatted."
        ) from None
    # Real time, not the test clock: the SDKs cannot be told that hours have been skipped.
    if abs(time.time() - signed_at) > _MAX_SKEW_SECONDS:
        raise ApiError(400, "InvalidTimeStamp.Expired", "Specified time stamp or date value is expired.")

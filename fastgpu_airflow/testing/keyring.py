"""The emulated account's access keys."""

from __future__ import annotations

import secrets
from dataclasses import dataclass

from .clock import Clock
from .oss import TokenExpired


@dataclass(frozen=True)
class AccessKey:
    access_key_id: str
    access_key_secret: str
    security_token: str | None = None
    expires_at: float | None = None


class Keyring:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._keys: dict[str, AccessKey] = {}
        self.account_key = self._issue_lasting()

    def rotate(self) -> AccessKey:
        del self._keys[self.account_key.access_key_id]
        self.account_key = self._issue_lasting()
        return self.account_key

    def _issue_lasting(self) -> AccessKey:
        key = AccessKey(f"EMULATED{secrets.token_hex(8)}", secrets.token_hex(15))
        self._keys[key.access_key_id] = key
        return key

    def issue_temporary(self, lifetime: float) -> AccessKey:
        key = AccessKey(
            access_key_id=f"STS.{secrets.token_hex(12)}",
            access_key_secret=secrets.token_hex(22),
            # Real tokens are Base64, whose punctuation finds escaping mistakes.
            security_token=f"CAIS+{secrets.token_hex(32)}/==",
            expires_at=self._clock.now() + lifetime,
        )
        self._keys[key.access_key_id] = key
        return key

    def secret_of(self, access_key_id: str, security_token: str | None) -> str | None:
        """Return the secret, or None for an unknown key or the wrong token."""
        key = self._keys.get(access_key_id)
        if key is None or key.security_token != (security_token or None):
            return None
        if key.expires_at is not None and self._clock.now() >= key.expires_at:
            raise TokenExpired
        return key.access_key_secret

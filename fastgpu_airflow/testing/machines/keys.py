"""SSH key pairs in OpenSSH's formats."""

from __future__ import annotations

import functools
from dataclasses import dataclass

from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
from cryptography.hazmat.primitives.serialization import (
    Encoding,
    NoEncryption,
    PrivateFormat,
    PublicFormat,
    SSHPrivateKeyTypes,
)


@dataclass(frozen=True)
class KeyPair:
    private: str
    public: str


def new_login_key() -> KeyPair:
    return _serialize(ed25519.Ed25519PrivateKey.generate())


def new_host_keys() -> dict[str, KeyPair]:
    """Return a key of each usual type, by the name that the type has in /etc/ssh."""
    return {
        "ecdsa": _serialize(ec.generate_private_key(ec.SECP256R1())),
        "ed25519": _serialize(ed25519.Ed25519PrivateKey.generate()),
        "rsa": _shared_rsa_key(),
    }


@functools.cache
def _shared_rsa_key() -> KeyPair:
    # Making one takes longer than the rest of a boot.
    return _serialize(rsa.generate_private_key(public_exponent=65537, key_size=2048))


def _serialize(key: SSHPrivateKeyTypes) -> KeyPair:
    return KeyPair(
        private=key.private_bytes(Encoding.PEM, PrivateFormat.OpenSSH, NoEncryption()).decode(),
        public=key.public_key().public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH).decode(),
    )

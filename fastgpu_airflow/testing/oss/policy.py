"""The signed policy that confines a form upload."""

import base64
import json
from collections.abc import Mapping
from datetime import datetime

from .auth import MAX_LIFETIME, Authenticator, Claim
from .errors import OssError
from .transfer import MAX_UPLOAD_SIZE

_REPEATED_FIELDS = {"x-oss-signature-version", "x-oss-credential", "x-oss-date"}


def check_policy(authenticator: Authenticator, bucket: str, fields: Mapping[str, str]) -> range:
    """Refuse a form that its policy does not allow, or return the file sizes that it does."""
    claim = Claim.from_fields(fields)
    encoded = fields.get("policy", "")
    authenticator.check_signature(claim, encoded)
    expiration, conditions = _decode(encoded)
    if expiration > claim.signed_at + MAX_LIFETIME:
        raise _invalid("it may last seven days at most")
    authenticator.check_unexpired(claim, expiration)

    values = {**fields, "bucket": bucket}
    sizes = range(MAX_UPLOAD_SIZE + 1)
    constrained = set()
    for condition in conditions:
        match condition:
            case ["content-length-range", int(lowest), int(highest)]:
                sizes = range(max(sizes.start, lowest), min(sizes.stop, highest + 1))
            case [str(operator), str(reference), operand] if reference.startswith("$"):
                name = reference[1:].lower()
                constrained.add(name)
                if not _holds(operator, values.get(name, ""), operand):
                    raise OssError("AccessDenied", f"Policy condition failed: {operator} {reference}.")
            case _:
                raise _invalid("a condition is malformed")
    if missing := _REPEATED_FIELDS - constrained:
        raise _invalid(f"it has no condition on {', '.join(sorted(missing))}")
    return sizes


def _decode(encoded: str) -> tuple[float, list[object]]:
    try:
        match json.loads(base64.b64decode(encoded, validate=True)):
            case {"expiration": str(expiration), "conditions": list(conditions)} if expiration.endswith("Z"):
                return datetime.fromisoformat(expiration).timestamp(), list(map(_long_form, conditions))
    except ValueError:
        pass
    raise _invalid("it must be Base64 JSON with a UTC expiration and conditions")


def _long_form(condition: object) -> object:
    if isinstance(condition, dict) and len(condition) == 1:
        [(name, value)] = condition.items()
        return ["eq", f"${name}", value]
    return condition


def _holds(operator: str, value: str, operand: object) -> bool:
    match operator, operand:
        case "eq", str(expected):
            return value == expected
        case "starts-with", str(prefix):
            return value.startswith(prefix)
        case "in", list(choices):
            return value in choices
        case "not-in", list(choices):
            return value not in choices
    raise _invalid(f"a condition with the operator {operator} is malformed")


def _invalid(reason: str) -> OssError:
    return OssError("InvalidPolicyDocument", f"Invalid policy: {reason}.")

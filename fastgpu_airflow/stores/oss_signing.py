"""Version 4 signatures for nodes. oss2 makes no form grant, and derives its key anew for each URL."""

import base64
import hashlib
import hmac
import json
from datetime import datetime, timedelta
from urllib.parse import quote

from fastgpu_airflow.accounts.keys import Key

_VERSION = "OSS4-HMAC-SHA256"
URL_SECONDS = 12 * 3600
GRANT_SECONDS = 7 * 86400 - 300


class Signer:
    """Signs for one bucket with one key, as of one moment."""

    def __init__(self, key: Key, region: str, bucket: str, now: datetime) -> None:
        self._bucket, self._now = bucket, now
        scope, moment = f"{now:%Y%m%d}/{region}/oss/aliyun_v4_request", f"{now:%Y%m%dT%H%M%SZ}"
        secret = f"aliyun_v4{key.access_key_secret}".encode()
        for word in scope.split("/"):
            secret = hmac.digest(secret, word.encode(), "sha256")
        self._mac = hmac.new(secret, digestmod="sha256")
        self._opening = f"{_VERSION}\n{moment}\n{scope}\n"
        self._fields = {
            "x-oss-signature-version": _VERSION,
            "x-oss-credential": f"{key.access_key_id}/{scope}",
            "x-oss-date": moment,
            **({"x-oss-security-token": key.security_token} if key.security_token else {}),
        }
        query = sorted({**self._fields, "x-oss-expires": str(URL_SECONDS)}.items())
        self._query = "&".join(f"{name}={quote(value, safe='')}" for name, value in query)

    def download(self, key: str) -> str:
        """The path below the bucket's address, and the query, with which anyone can GET this object."""
        path = quote(key)
        request = f"GET\n/{self._bucket}/{path}\n{self._query}\n\n\nUNSIGNED-PAYLOAD"
        signature = self._sign(self._opening + hashlib.sha256(request.encode()).hexdigest())
        return f"{path}?{self._query}&x-oss-signature={signature}"

    def form_fields(self, folder: str) -> dict[str, str]:
        """What lets anyone upload to this folder, and to no other."""
        conditions = [
            {"bucket": self._bucket},
            ["starts-with", "$key", folder],
            *({name: value} for name, value in self._fields.items()),
        ]
        expiration = f"{self._now + timedelta(seconds=GRANT_SECONDS):%Y-%m-%dT%H:%M:%S.000Z}"
        document = json.dumps({"expiration": expiration, "conditions": conditions})
        policy = base64.b64encode(document.encode()).decode()
        return {**self._fields, "policy": policy, "x-oss-signature": self._sign(policy)}

    def _sign(self, text: str) -> str:
        mac = self._mac.copy()
        mac.update(text.encode())
        return mac.hexdigest()

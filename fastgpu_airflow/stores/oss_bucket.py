"""A place in an OSS bucket: clients for it, calls with retries, and errors in users' terms."""

import base64
import hmac
import json
import logging
from collections.abc import Callable, Iterator
from datetime import UTC, datetime, timedelta
from typing import Any, TypeVar
from urllib.parse import urlsplit

import oss2
import requests
import tenacity

from fastgpu_airflow.accounts.alibaba import AlibabaAccount
from fastgpu_airflow.accounts.keys import Keys
from fastgpu_airflow.agent.wire import Json
from fastgpu_airflow.specs.errors import ConfigError, FastGPUError, TransientError
from fastgpu_airflow.specs.timing import Timing
from fastgpu_airflow.stores.base import Vantage
from fastgpu_airflow.waiting import retry_options

T = TypeVar("T")
_URL_SECONDS = 12 * 3600
_GRANT_SECONDS = 7 * 86400 - 300
_PASSING_STATUSES = (408, 429, oss2.exceptions.OSS_INCONSISTENT_ERROR_STATUS)
_PASSING_CODES = ("NoSuchUpload", "RequestTimeout", "InvalidDigest")
_ADVICE = {
    "NoSuchBucket": "the bucket does not exist",
    "InvalidAccessKeyId": "OSS does not know this access key id",
    "SignatureDoesNotMatch": "the access key secret is wrong",
    "SecurityTokenExpired": "the security token has expired",
    "RequestTimeTooSkewed": "this machine's clock is more than 15 minutes off",
    "PublicEndpointForbidden": "this account may not use the public endpoint; set oss_endpoint to the "
    "internal endpoint or to a domain bound to the bucket",
}

# oss2 logs every refusal, even the expected 404s, and at DEBUG also its signatures.
logging.getLogger("oss2").setLevel(logging.WARNING)


class OssPlace:
    def __init__(self, location: str, account: AlibabaAccount, vantage: Vantage, timing: Timing) -> None:
        # Not urlsplit: '?' and '#' are ordinary characters in a key.
        name, _, self.key = location.partition("://")[2].partition("/")
        if not oss2.utils.is_valid_bucket_name(name):
            raise ConfigError(f"{location}: {name!r} is not a valid bucket name")
        self.location, self._account, self._timing = location, account, timing
        self._keys = Keys(account)
        endpoint = account.oss_endpoint or f"https://oss-{account.region}.aliyuncs.com"
        internal = account.oss_node_endpoint or f"https://oss-{account.region}-internal.aliyuncs.com"
        self.bucket = self._client(name, endpoint)
        self._for_nodes = self._client(name, internal if vantage is Vantage.ALIBABA_CLOUD else endpoint)

    @property
    def folder(self) -> str:
        return self.key.rstrip("/") + "/" if self.key.strip("/") else ""

    def call(self, action: Callable[..., T], *args: Any, **options: Any) -> T:
        @self._keys.surviving_rotation()
        def once() -> T:
            try:
                return action(*args, **options)
            except oss2.exceptions.OssError as error:
                raise self._explain(error) from None
            except requests.RequestException as error:
                raise TransientError(f"{self.location}: {type(error).__name__}") from None

        return tenacity.Retrying(**retry_options(self._timing))(once)

    def objects(self, prefix: str) -> Iterator[Any]:
        token = ""
        while True:
            page = self.call(self.bucket.list_objects_v2, prefix, continuation_token=token, max_keys=1000)
            yield from page.object_list
            if not page.is_truncated:
                return
            token = page.next_continuation_token

    def signed_url(self, key: str) -> str:
        return str(self._for_nodes.sign_url("GET", key, _URL_SECONDS, slash_safe=True))

    def form_grant(self) -> Json:
        """A PostObject policy for this folder alone. oss2 has no helper for one."""
        # Nodes use it, so this process would never hear that its key had been revoked.
        self._keys.read_again(max_age=self._timing.tend)
        keys, now = self.call(self._keys.get_credential), datetime.now(UTC)
        scope = [f"{now:%Y%m%d}", self._account.region, "oss", "aliyun_v4_request"]
        fields = {
            "x-oss-signature-version": "OSS4-HMAC-SHA256",
            "x-oss-credential": "/".join([keys.access_key_id, *scope]),
            "x-oss-date": f"{now:%Y%m%dT%H%M%SZ}",
            **({"x-oss-security-token": keys.security_token} if keys.security_token else {}),
        }
        conditions = [
            {"bucket": self.bucket.bucket_name},
            ["starts-with", "$key", self.folder],
            *({name: value} for name, value in fields.items()),
        ]
        expiration = f"{now + timedelta(seconds=_GRANT_SECONDS):%Y-%m-%dT%H:%M:%S.000Z}"
        policy = base64.b64encode(json.dumps({"expiration": expiration, "conditions": conditions}).encode())
        signature = f"aliyun_v4{keys.access_key_secret}".encode()
        for text in (*map(str.encode, scope), policy):
            signature = hmac.digest(signature, text, "sha256")
        return {
            "url": self.signed_url("key").partition("key?")[0],
            "prefix": self.folder,
            "seconds": min(_GRANT_SECONDS, keys.seconds_left),
            "fields": {**fields, "policy": policy.decode(), "x-oss-signature": signature.hex()},
        }

    def _client(self, name: str, endpoint: str) -> Any:
        is_own_domain = not str(urlsplit(endpoint).hostname).endswith(".aliyuncs.com")
        return oss2.Bucket(
            oss2.ProviderAuthV4(_Provider(self._keys)),
            endpoint,
            name,
            is_cname=is_own_domain,
            session=oss2.Session(pool_size=64),
            region=self._account.region,
        )

    def _explain(self, error: Any) -> FastGPUError:
        if error.status == oss2.exceptions.OSS_REQUEST_ERROR_STATUS:
            return TransientError(f"{self.location}: cannot reach {self.bucket.endpoint}")
        code = error.code or ("NoSuchKey" if error.status == 404 else str(error.status))
        reason = _ADVICE.get(code) or error.message or error.body
        if "Endpoint" in error.details:
            reason = f"the bucket is in another region, at {error.details['Endpoint']}"
        passing = error.status >= 500 or error.status in _PASSING_STATUSES or code in _PASSING_CODES
        kind = TransientError if passing else ConfigError
        return kind(f"{self.location}: {reason} ({code})", code)


class _Provider(oss2.credentials.CredentialsProvider):  # type: ignore[misc]
    """Lets oss2 use the same rotating credentials as the ECS client."""

    def __init__(self, keys: Keys) -> None:
        self._keys = keys

    def get_credentials(self) -> Any:
        keys = self._keys.get_credential()
        return oss2.credentials.Credentials(keys.access_key_id, keys.access_key_secret, keys.security_token)

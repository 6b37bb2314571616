from datetime import datetime
from urllib.parse import parse_qs, urlsplit

import oss2
import pytest

from fastgpu_airflow.accounts.keys import Key
from fastgpu_airflow.stores.oss_signing import URL_SECONDS, Signer
from tests.transfers import AWKWARD_NAMES


@pytest.mark.parametrize("token", [None, "a/b+c= ~"])
def test_a_download_is_signed_as_the_vendor_s_client_signs_it(token):
    auth = oss2.ProviderAuthV4(oss2.credentials.StaticCredentialsProvider("id", "secret", token))
    bucket = oss2.Bucket(auth, "https://oss.invalid", "demo", region="cn-hangzhou")
    for name in AWKWARD_NAMES:
        theirs = urlsplit(bucket.sign_url("GET", f"data/{name}", URL_SECONDS, slash_safe=True))
        now = datetime.fromisoformat(parse_qs(theirs.query)["x-oss-date"][0])
        signer = Signer(Key("id", "secret", token, "", "", 0), "cn-hangzhou", "demo", now)

        ours = urlsplit("/" + signer.download(f"data/{name}"))

        assert (ours.path, parse_qs(ours.query)) == (theirs.path, parse_qs(theirs.query))

"""OSS for your own tasks, through the client that runs use."""

from pathlib import Path
from typing import TYPE_CHECKING

from fastgpu_airflow.hooks.base import AccountHook
from fastgpu_airflow.specs.timing import Timing

if TYPE_CHECKING:
    from fastgpu_airflow.stores.oss_bucket import OssPlace


class OssHook(AccountHook):
    """Objects are named by URL: `oss://bucket/key`."""

    def read(self, url: str) -> bytes:
        place = self._place(url)
        return place.call(lambda: bytes(place.bucket.get_object(place.key).read()))

    def upload(self, file: str | Path, url: str) -> None:
        place = self._place(url)
        place.call(place.bucket.put_object_from_file, place.key, str(file))

    def _place(self, url: str) -> "OssPlace":
        from fastgpu_airflow.stores.base import Vantage
        from fastgpu_airflow.stores.oss_bucket import OssPlace

        return OssPlace(url, self.account(), Vantage.ELSEWHERE, Timing())

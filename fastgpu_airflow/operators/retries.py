"""What Airflow should do about each kind of error."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

from airflow.sdk import RetryDecision, RetryPolicy
from airflow.sdk.exceptions import AirflowFailException

from fastgpu_airflow.specs.errors import NoCapacityError, PermanentError
from fastgpu_airflow.specs.timing import Timing


class WaitForStock(RetryPolicy):
    """With no machine to be had, come back later without holding a worker or spending a retry."""

    def evaluate(
        self, exception: BaseException, try_number: int, max_tries: int, context: Any = None
    ) -> RetryDecision:
        if not isinstance(exception, NoCapacityError):
            return RetryDecision.default()
        pause = min(Timing.restock, exception.patience)
        # A count rather than a timeout, which would include the hours that the job has already trained.
        tries = max(1, int(exception.patience // pause))
        return RetryDecision.reschedule(
            timedelta(seconds=pause), max_reschedules=tries, reason=str(exception)
        )


@contextmanager
def no_pointless_retries() -> Iterator[None]:
    try:
        yield
    except PermanentError as error:
        raise AirflowFailException(str(error)) from None

"""Finding the user's mistake inside one of Spark's exceptions."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from pyspark import errors

from sparkpool.errors import SparkpoolError

_RAISED_IN_TASK = re.compile(r"^sparkpool\.errors\.SparkpoolError: (.+)", re.M)
_MISSING_IN_TASK = re.compile(r"^ModuleNotFoundError: No module named '([\w.]+)'", re.M)
_FROM_USERS_SQL = (
    errors.AnalysisException,
    errors.ArithmeticException,
    errors.ArrayIndexOutOfBoundsException,
    errors.DateTimeException,
    errors.NumberFormatException,
    errors.SparkRuntimeException,
)


@contextmanager
def user_errors() -> Iterator[None]:
    """Raise again, as a SparkpoolError, what a task raised as one and what the user's SQL caused."""
    try:
        yield
    except SparkpoolError:
        raise
    except Exception as error:
        text = str(error)
        if raised := _RAISED_IN_TASK.findall(text):
            raise SparkpoolError(raised[-1]) from error
        if missing := _MISSING_IN_TASK.search(text):
            raise SparkpoolError(
                f"The executors' Python cannot import {missing[1]}. Set PYSPARK_PYTHON to one that has "
                "sparkpool installed, or ship it with --py-files and --archives."
            ) from error
        if "No space left on device" in text:
            raise SparkpoolError("A disk is full. Free some space, and run the command again.") from error
        if isinstance(error, _FROM_USERS_SQL):
            raise SparkpoolError(f"Spark says: {first_line(error)} Check --where and --table.") from error
        raise


def first_line(error: BaseException) -> str:
    """Spark's messages go on with a query plan and a stack."""
    return re.sub(r" SQLSTATE: .*", "", str(error).strip().partition("\n")[0])

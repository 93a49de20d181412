"""Turning Spark's long exceptions into short errors, where the cause is one that the user can fix."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from pyspark import errors

from sparkpool.errors import GateError, SparkpoolError
from sparkpool.spark.connectors import missing_connector
from sparkpool.store.redaction import scrubbed

_RAISED_IN_TASK = re.compile(r"^sparkpool\.[\w.]+\.(SparkpoolError|Unreachable|GateError): (.+)", re.M)
_MISSING_IN_TASK = re.compile(r"^ModuleNotFoundError: No module named '([\w.]+)'", re.M)
EXECUTOR_ADVICE = (
    "Set PYSPARK_PYTHON to a Python that has sparkpool's dependencies, or ship one with --archives."
)
_KNOWN_CAUSES = {
    r'Cannot run program "[^"]*python[^"]*"': EXECUTOR_ADVICE,
    r"Python in worker has different version[^,]*,[^,]*": EXECUTOR_ADVICE,
    r'No FileSystem for scheme "\w+"|Class org\.apache\.hadoop\.fs\.[\w.]+ not found': (
        "Add Hadoop's connector for that storage to Spark's jars."
    ),
    r"sun\.misc\.Unsafe or java\.nio\.DirectByteBuffer\S* ?\S* not available": (
        "Spark 3.5 cannot use Arrow on Java 21 or later. Run it on Java 17, or use Spark 4."
    ),
    r"Trigger type \w+ is not supported for this cluster type": (
        "Use --once, or once=True, and let a scheduler start the stream again."
    ),
    r"Configuration spark\.sql\.parquet\.outputTimestampType is not available": (
        "Use --writer arrow, or leave the timestamp columns out with --keep."
    ),
    r"Some data may have been lost|Cannot fetch (records in|offset) ": (
        "Kafka has deleted messages that were not read yet, or the topic was made anew. "
        "To go on without them, use --skip-lost-messages, or the option failOnDataLoss=false."
    ),
    r"(?<=UnknownTopicOrPartitionException: ).+": "Check --topic.",
    r"(?<=AuthenticationException: ).+|Not authorized to access topics.*": "Check --kafka-config.",
    r"No resolvable bootstrap urls|Invalid url in bootstrap.*|Timed out waiting for a node assignment": (
        "No Kafka broker answers. Check --kafka, and --kafka-config if the brokers want TLS or a password."
    ),
    r"Mkdirs failed to create \S+": "Choose an output that the driver and all executors share.",
    r"[Uu]nexpected end of (input )?stream|not a gzip file": "A file is cut off or damaged. Replace it.",
}
_FROM_USERS_SQL = (
    errors.AnalysisException,
    errors.ArithmeticException,
    errors.ArrayIndexOutOfBoundsException,
    errors.DateTimeException,
    errors.NumberFormatException,
    errors.SparkRuntimeException,
)


@contextmanager
def user_errors(advice: str = "Check --where and --table.") -> Iterator[None]:
    """Re-raise as a SparkpoolError what a task raised as one, known set-up problems, and errors in SQL.

    `advice` is added to the message of an error in the user's SQL.
    """
    try:
        yield
    except SparkpoolError:
        raise
    except Exception as error:
        text = scrubbed(str(error))
        if raised := _RAISED_IN_TASK.findall(text):
            kind, message = raised[-1]
            raise (GateError if kind == "GateError" else SparkpoolError)(message) from error
        if missing := _MISSING_IN_TASK.search(text):
            raise SparkpoolError(
                f"The executors' Python cannot import {missing[1]}. {EXECUTOR_ADVICE}"
            ) from error
        if advice_on_jar := missing_connector(text):
            raise SparkpoolError(advice_on_jar) from error
        for pattern, way_out in _KNOWN_CAUSES.items():
            if cause := re.search(pattern, text):
                raise SparkpoolError(f"Spark says: {cause[0][:400].rstrip('.')}. {way_out}") from error
        if "No space left on device" in text:
            raise SparkpoolError("A disk is full. Free some space, and run the command again.") from error
        if isinstance(error, _FROM_USERS_SQL):
            first_line = text.strip().partition("\n")[0]  # The query plan and the stack follow it.
            raise SparkpoolError(f"Spark says: {first_line.partition(' SQLSTATE: ')[0]} {advice}") from error
        raise

"""The `sparkpool` command."""

import io
import json
import logging
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from sparkpool.cli.commands import COMMANDS, Command
from sparkpool.cli.console import reporting
from sparkpool.cli.flags import choose_command, parse_flags
from sparkpool.cli.summary import FAILED, stored_summary
from sparkpool.errors import SparkpoolError
from sparkpool.steps.config import check_keys, checked, layered, read_toml
from sparkpool.steps.context import Context


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit code."""
    arguments = sys.argv[1:] if arguments is None else arguments
    if isinstance(sys.stdout, io.TextIOWrapper):  # a summary may quote words that the locale cannot spell
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with _unwinding_on_sigterm():
            _run(choose_command(arguments), arguments[1:])
    except KeyboardInterrupt:
        print("sparkpool: interrupted.", file=sys.stderr)
        return 128 + signal.SIGINT
    except Exception as error:
        if "--verbose" in arguments:
            sys.excepthook(type(error), error, error.__traceback__)
        if isinstance(error, SparkpoolError):
            print(f"sparkpool: {error}", file=sys.stderr)
            return error.exit_code
        cause = "\n".join(line for line in str(error).splitlines() if line[:1].strip())[:600]
        print(f"sparkpool failed: {type(error).__name__}: {cause}\n--verbose shows more.", file=sys.stderr)
        return FAILED
    return 0


def _run(command: Command, arguments: Sequence[str]) -> None:
    flags = parse_flags(command, arguments)
    as_json, verbose, config = (flags.pop(name, None) for name in ("json", "verbose", "config"))
    if config and "file" in flags:
        raise SparkpoolError(
            f"`sparkpool {command.name}` reads its settings from one file. Leave out --config."
        )
    config = config or flags.get("file")
    if not verbose:  # PySpark logs a stack for each SQL error, besides raising it
        for name in ("SQLQueryContextLogger", "DataFrameQueryContextLogger"):
            _silence(name)
    # The context comes first, since it may take Spark to reach the settings' file.
    with reporting(), Context(flags.get("master"), bool(verbose)) as context:
        values = layered(*(_layers_from(config, command) if config else ()), flags)
        context.master, context.needs_catalog = values.pop("master", None), "table" in values
        if config and "file" in command.settings.model_fields:
            values["file"] = config
        with stored_summary(values.pop("summary", None), command.name, values, context) as summary:
            summary |= command.run(checked(command.settings, values), context)
    print(json.dumps(summary) if as_json else "\n".join(command.describe(summary)))


def _silence(logger: str) -> None:
    if module := sys.modules.get("pyspark.logger"):
        module.PySparkLogger.getLogger(logger).setLevel(logging.CRITICAL)


def _layers_from(path: str, command: Command) -> list[dict[str, Any]]:
    """Top-level keys serve every command that has them, and a table serves the command of its name."""
    content = read_toml(path)
    tables = {key: value for key, value in content.items() if isinstance(value, dict)}
    shared = {key: value for key, value in content.items() if key not in tables}
    own = {"master", "summary", *command.settings.model_fields}
    check_keys(tables, COMMANDS, path)
    check_keys(tables.get(command.name, {}), own, f"[{command.name}] in {path}")
    if shared.keys() - own:
        check_keys(shared, own.union(*(other.settings.model_fields for other in COMMANDS.values())), path)
    return [{key: value for key, value in shared.items() if key in own}, tables.get(command.name, {})]


@contextmanager
def _unwinding_on_sigterm() -> Iterator[None]:
    """A scheduler's SIGTERM then frees the lock and the staging folder, as Ctrl-C does."""
    before = signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)

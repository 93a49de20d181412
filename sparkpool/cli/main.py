"""The `sparkpool` command."""

import atexit
import gc
import json
import os
import signal
import sys
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from sparkpool.cli.commands import COMMANDS, Command
from sparkpool.cli.console import print_result, protect_standard_streams, reporting
from sparkpool.cli.flags import choose_command, parse_flags
from sparkpool.cli.summary import FAILED, INTERRUPTED, stored_summary
from sparkpool.commands.common.config import check_keys, checked, layered, read_toml
from sparkpool.commands.common.context import Context
from sparkpool.commands.common.settings import EngineSettings
from sparkpool.errors import SparkpoolError
from sparkpool.store.redaction import scrubbed


def main(arguments: Sequence[str] | None = None, *, on_spark: bool = False) -> int:
    """Run one command, and return its exit code.

    With no `arguments`, this process is the `sparkpool` program itself. The scripts in jobs/ pass `on_spark`.
    """
    if arguments is None:
        arguments = sys.argv[1:]
        _set_up_own_process()
    protect_standard_streams()
    try:
        with _unwinding_on_sigterm():
            return _run(choose_command(arguments), arguments[1:], on_spark)
    except KeyboardInterrupt:
        print("sparkpool: interrupted.", file=sys.stderr)
        return INTERRUPTED
    except Exception as error:
        if "--verbose" in arguments:
            print(scrubbed("".join(traceback.format_exception(error))), file=sys.stderr)
        if isinstance(error, SparkpoolError):
            print(f"sparkpool: {scrubbed(str(error))}", file=sys.stderr)
            return error.exit_code
        cause = "\n".join(line for line in scrubbed(str(error)).splitlines() if line[:1].strip())[:600]
        print(f"sparkpool failed: {type(error).__name__}: {cause}\n--verbose shows more.", file=sys.stderr)
        return FAILED


def _set_up_own_process() -> None:
    # With Python's defaults, a fifth of the start-up time goes to garbage collection.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    # spark-submit runs only the scripts in jobs/. So if these variables are set, they were inherited from a
    # submitted job that started this program, and the JVM that they point to belongs to that job.
    for name in ("PYSPARK_GATEWAY_PORT", "PYSPARK_GATEWAY_SECRET"):
        os.environ.pop(name, None)


def _run(command: Command, arguments: Sequence[str], on_spark: bool) -> int:
    flags = parse_flags(command, arguments)
    as_json, verbose, config = (flags.pop(name, None) for name in ("json", "verbose", "config"))
    if config and "file" in flags:
        raise SparkpoolError(
            f"`sparkpool {command.name}` reads its settings from one file. Leave out --config."
        )
    config = config or flags.get("file")
    # The context comes first, since it may take Spark to reach the settings' file.
    with reporting(), Context(flags.get("master"), bool(verbose), on_spark=on_spark) as context:
        context.needs_catalog = "table" in flags
        values = layered(
            *(_layers_from(config := context.reach(config), command, flags) if config else ()), flags
        )
        if "features" in command.settings.model_fields and flags.keys() & {"input", "table"}:
            if "features" in flags:
                raise SparkpoolError("Give either --features or a corpus, not both.")
            values.pop("features", None)  # a flag beats the file
        context.master, context.needs_catalog = values.pop("master", None), "table" in values
        context.cores = checked(EngineSettings, {"cores": values.pop("cores", None)}).cores
        if config and "file" in command.settings.model_fields:
            values["file"] = config
        stored = context.reach(str(values.pop("summary"))) if "summary" in values else None
        with stored_summary(stored, command.name, values, context) as summary:
            summary |= command.run(context.settle(command.settings, values), context)
            summary["ran_on"] = "spark" if context.uses_spark and command.uses_spark else "local"
    text = json.dumps(summary) if as_json else "\n".join(command.describe(summary))
    try:
        print_result(text)
    except OSError as error:
        advice = f"It is stored in {scrubbed(stored)}." if stored else "Use --summary to store it in a file."
        print(
            f"sparkpool: The work is done, but its summary cannot be printed ({error}). {advice}",
            file=sys.stderr,
        )
        return 0 if stored else FAILED
    return 0


def _layers_from(path: str, command: Command, flags: dict[str, Any]) -> list[dict[str, Any]]:
    """Top-level keys serve every command that has them, and a table serves the command of its name."""
    content = read_toml(path)
    tables = {key: value for key, value in content.items() if isinstance(value, dict)}
    shared = {key: value for key, value in content.items() if key not in tables}
    own = {"master", "cores", "summary", *command.settings.model_fields}
    check_keys(tables, COMMANDS, path)
    check_keys(tables.get(command.name, {}), own, f"[{command.name}] in {path}")
    if shared.keys() - own:
        check_keys(shared, own.union(*(other.settings.model_fields for other in COMMANDS.values())), path)
    section, usable = tables.get(command.name, {}), own - set(getattr(command.settings, "not_shared", ()))
    for name, superseded in command.settings.superseded_by.items():
        if flags.get(name) or section.get(name) or (name in usable and shared.get(name)):
            usable -= set(superseded)
    return [{key: value for key, value in shared.items() if key in usable}, section]


@contextmanager
def _unwinding_on_sigterm() -> Iterator[None]:
    """A scheduler's SIGTERM then frees the lock and the staging folder, as Ctrl-C does."""
    before = signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)

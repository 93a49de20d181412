"""Command-line flags, made from the fields of a command's settings."""

import argparse
from collections.abc import Iterator, Sequence
from typing import Any, Literal, NoReturn, get_args, get_origin

from pydantic.fields import FieldInfo

from sparkpool import __version__
from sparkpool.cli.commands import COMMANDS, Command
from sparkpool.cli.flag_groups import grouped
from sparkpool.commands.common.settings import EngineSettings, extras, flag_of
from sparkpool.errors import SparkpoolError, did_you_mean

_TO_COMBINE = {"input": ". A folder or a pattern joins inputs", "where": ". AND joins conditions"}


class _Parser(argparse.ArgumentParser):
    def __init__(self, prog: str, description: str, epilog: str | None, usage: str) -> None:
        super().__init__(
            prog,
            usage,
            description,
            epilog,
            formatter_class=argparse.RawDescriptionHelpFormatter,
            argument_default=argparse.SUPPRESS,  # so that a TOML file can fill what the flags leave out
            add_help=False,  # so that it need not come first
            allow_abbrev=False,  # a flag added later could make a user's abbreviation ambiguous
        )
        self.register("action", None, _Once)  # It replaces "store", the default.

    def error(self, message: str) -> NoReturn:
        raise SparkpoolError(f"{message[0].upper()}{message[1:]}. See `{self.prog} --help`.")


class _Once(argparse.Action):
    """Refuses a second value for a flag that takes one. Letting the last one win would hide a mistake."""

    def __call__(self, parser: Any, namespace: Any, value: Any, flag: str | None = None) -> None:
        if getattr(namespace, self.dest, value) != value:
            parser.error(f"give {flag} once, since it takes one value{_TO_COMBINE.get(self.dest, '')}")
        setattr(namespace, self.dest, value)


def choose_command(arguments: Sequence[str]) -> Command:
    """The command that the first argument names. For --help and --version, this prints and exits."""
    listing = "\n".join(f"  {command.name:<10}{command.help}" for command in COMMANDS.values())
    parser = _Parser(
        "sparkpool",
        f"Features and classifiers for text, on Spark or on this machine alone.\n\ncommands:\n{listing}",
        "Start with `sparkpool demo`. `sparkpool COMMAND --help` shows a command's flags and an example.",
        "sparkpool COMMAND [flags]",
    )
    parser.add_argument("-h", "--help", action="help", help="show this help")
    parser.add_argument("--version", action="version", version=f"sparkpool {__version__}")
    name = arguments[0] if arguments else "--help"
    if name.startswith("-"):
        parser.parse_args([name])
    if name not in COMMANDS:
        raise SparkpoolError(
            f"There is no command {name!r}.{did_you_mean(name, COMMANDS)} "
            f"The commands are: {', '.join(COMMANDS)}."
        )
    return COMMANDS[name]


def parse_flags(command: Command, arguments: Sequence[str]) -> dict[str, Any]:
    """The flags that were given, keyed by the setting's name. pydantic converts and checks them later."""
    fields = command.settings.model_fields
    required = [name for name, field in fields.items() if field.is_required()]
    prog = f"sparkpool {command.name}"
    description = f"{command.help[0].upper()}{command.help[1:]}."
    usage = " ".join([prog, *(_usage(name, fields[name]) for name in required), "[flags]"])
    parser = _Parser(prog, f"{description}\n\nexample:\n  {prog} {command.example}", None, usage)
    # The flags of the example, and those that must be given, are the common ones.
    names = {flag_of(name): name for name in fields}
    in_example = [names[word] for word in command.example.split() if word in names]
    for title, members in grouped(fields, common=in_example + required).items():
        group = parser.add_argument_group(title)
        for name in members:
            _add_flag(group, name, fields[name])
    general = parser.add_argument_group("running the command")
    general.add_argument("-h", "--help", action="help", help="show this help")
    general.add_argument("--config", metavar="FILE.toml", help="settings from a file; flags win")
    general.add_argument("--json", action="store_true", help="print the summary as one JSON object")
    general.add_argument("--summary", metavar="URI", help="store the summary as JSON, on failure too")
    general.add_argument("--verbose", action="store_true", help="show Spark's log and UI, and tracebacks")
    _add_flag(general, "cores", EngineSettings.model_fields["cores"])
    if command.uses_spark:
        help = "run on Spark, as in 'local[*]' or spark://HOST:7077; default: on this machine, with no JVM"
        general.add_argument("--master", metavar="URL", help=help)
    given, unknown = parser.parse_known_args(arguments)
    if unknown:
        advice = did_you_mean(unknown[0].partition("=")[0], map(flag_of, fields))
        if not unknown[0].startswith("-"):
            advice = " Put a pattern, or a value with spaces, in quotes, and repeat --text for each column."
        raise SparkpoolError(f"{prog} does not take {unknown[0]!r}.{advice} See `{prog} --help`.")
    return {name: value for name, value in vars(given).items() if value != argparse.SUPPRESS}


def _usage(name: str, field: FieldInfo) -> str:
    extra = extras(field)
    return extra["placeholder"] if extra.get("positional") else f"{flag_of(name)} {extra['placeholder']}"


def _nested_types(annotation: Any) -> Iterator[Any]:
    """An annotation and all the types inside it: `list[str] | None` also gives `list[str]` and `str`."""
    yield annotation
    if get_origin(annotation) is not Literal:
        for inner in get_args(annotation):
            yield from _nested_types(inner)


def _add_flag(group: Any, name: str, field: FieldInfo) -> None:
    extra, kinds = extras(field), list(_nested_types(field.annotation))
    choices = [str(choice) for kind in kinds if get_origin(kind) is Literal for choice in get_args(kind)]
    help = str(field.description)
    if field.default and not field.is_required():
        shown = " ".join(map(str, field.default)) if isinstance(field.default, list) else field.default
        help += f" (default: {shown})"
    options: dict[str, Any] = {
        "help": help.replace("%", "%%"),
        "metavar": extra["placeholder"] or "|".join(choices),
    }
    if extra.get("positional"):
        group.add_argument(name, nargs="?", **options)
    elif field.annotation is bool and field.default:
        group.add_argument(flag_of(name), action="store_true", help=argparse.SUPPRESS)
        group.add_argument(flag_of(f"no_{name}"), dest=name, action="store_false", help=field.description)
    elif field.annotation is bool:
        group.add_argument(flag_of(name), action="store_true", help=options["help"])
        # --no-FLAG undoes a TOML file's `true`. It is hidden, since it would double the length of the help.
        group.add_argument(flag_of(f"no_{name}"), dest=name, action="store_false", help=argparse.SUPPRESS)
    elif extra.get("several"):
        group.add_argument(flag_of(name), action="extend", nargs="+", **options)
    elif any(get_origin(kind) is list for kind in kinds):
        group.add_argument(flag_of(name), action="append", **options)
    else:
        group.add_argument(flag_of(name), **options)

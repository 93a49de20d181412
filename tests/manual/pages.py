"""Finding the examples in the README and the manual. docs/testing.md gives the rules."""

import re
import shlex
from pathlib import Path

from sparkpool.cli.commands import COMMANDS

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]

_PIECE = re.compile(
    r"^(?P<heading>#+ [^\n]*)"
    r"|^ *```(?P<language>\w*)\n(?P<fenced>.*?)^ *```"
    r"|(?P<indented>^ {4}[^\n]*(?:\n+ {4}[^\n]*)*)"
    r"|(?P<paragraph>^[^\n]+(?:\n(?!```|#)[^\n]+)*)",
    re.M | re.S,
)
_PROMPT_OR_CRON_TIMES = re.compile(r"^\s*(\$ |([\d*][\d*/,-]* ){5})?")
_PROGRAM = re.compile(r"(\w+=\S* +)*((\S*/)?(sparkpool|spark-submit)|make|python3? -m) +\S")


def pieces(page):
    """Each code block as (language, text), and each paragraph as ("prose", text), unless marked untested."""
    untested_level, previous_paragraph = None, ""
    for piece in _PIECE.finditer(page.read_text()):
        if heading := piece["heading"]:
            level, previous_paragraph = heading.index(" "), ""
            if untested_level is None or level <= untested_level:
                untested_level = level if "(untested)" in heading else None
        elif untested_level:
            continue
        elif piece["paragraph"]:
            previous_paragraph = piece["paragraph"]
            yield "prose", previous_paragraph
        elif not previous_paragraph.endswith("(untested):"):
            yield piece["language"] or "", piece["fenced"] or piece["indented"]


def shell_commands(page):
    """The page's commands in order, each on one line."""
    commands = []
    for language, text in pieces(page):
        if language == "prose":
            spans = (" ".join(span.split()) for span in re.findall(r"`([^`]+)`", text))
            commands += [span for span in spans if _PROGRAM.match(span) and not _is_fragment(span)]
        elif language in ("", "text", "console", "sh", "bash"):
            lines = (_PROMPT_OR_CRON_TIMES.sub("", line) for line in text.replace("\\\n", " ").splitlines())
            is_script = language in ("sh", "bash")
            commands += [line for line in lines if _PROGRAM.match(line) or (is_script and line)]
    return commands


def _is_fragment(span):
    """A sentence may name just a part of a command, as in "`sparkpool fit --vectors SOURCE` takes...\""""
    program, name, *flags = shlex.split(span)
    if program == "spark-submit":
        return ".py" not in span
    if program != "sparkpool" or name not in COMMANDS or {"--help", "--config"} & set(flags):
        return False
    fields = COMMANDS[name].settings.model_fields
    positional = bool(flags) and not flags[0].startswith("-")
    required = {f"--{key.replace('_', '-')}" for key, field in fields.items() if field.is_required()}
    return not flags or not (positional or required <= set(flags))


def python_blocks(page):
    return [text for language, text in pieces(page) if language == "python"]


def toml_blocks(page):
    return [text for language, text in pieces(page) if language == "toml"]

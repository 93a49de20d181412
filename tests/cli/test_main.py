import io
import os
import re
import shlex
import subprocess
import sys

import pytest

import sparkpool
from sparkpool.cli.commands import COMMANDS, Command
from sparkpool.cli.flags import parse_flags
from sparkpool.cli.main import main
from sparkpool.commands.common.config import checked
from sparkpool.commands.common.settings import extras, flag_of


@pytest.mark.parametrize("command", COMMANDS.values(), ids=COMMANDS)
def test_help_shows_an_example_that_the_command_accepts(command, capsys):
    with pytest.raises(SystemExit, match="0"):
        main([command.name, "--help"])
    assert f"sparkpool {command.name} {command.example}" in capsys.readouterr().out
    assert checked(command.settings, parse_flags(command, shlex.split(command.example)))


@pytest.mark.parametrize("command", COMMANDS.values(), ids=COMMANDS)
def test_help_lists_every_flag_once_and_those_of_the_example_first(command, capsys):
    with pytest.raises(SystemExit, match="0"):
        main([command.name, "--help"])
    listed = re.findall(r"^  (--[\w-]+)", capsys.readouterr().out, re.MULTILINE)
    in_example = list(dict.fromkeys(re.findall(r"--[\w-]+", command.example)))
    assert listed[: len(in_example)] == in_example
    for name, field in command.settings.model_fields.items():
        flag = flag_of(f"no_{name}" if field.default is True else name)
        assert listed.count(flag) == (not extras(field).get("positional"))


def test_version(capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["--version"])
    assert capsys.readouterr().out == f"sparkpool {sparkpool.__version__}\n"


def test_mistyped_commands_and_flags(cli):
    assert cli("encod").refused("Did you mean 'encode'")
    assert cli("encode", "--ouput", "x").refused("Did you mean '--output'")
    assert cli("encode", "--input", "a.csv", "b.csv").refused("'b.csv'", "in quotes")
    assert cli("encode", "--input", "a.csv", "--input", "b.csv").refused("--input once", "pattern")
    assert cli("encode", "--model", "m").refused("--output is missing")
    assert cli("encode", "--model", "m", "--output", "o", "--writer", "x").refused(
        "'auto', 'arrow' or 'spark'"
    )
    assert cli("inspect").refused("PATH is missing")


def test_flags_win_over_a_table_which_wins_over_the_top_level(cli, toy, tmp_path):
    config = tmp_path / "settings.toml"
    text = f"method = 'sif'\nvectors = '{toy.vectors}'\noutput = 'for encode'\nmax-words = 9\n"
    config.write_text(text + "[Fit]\nMethod = 'mean'\nmax_words = 7\n", encoding="utf-8-sig", newline="\r\n")
    summary = cli("fit", "--config", config, "--model", tmp_path / "model", "--max-words", 5).summary
    assert (summary["method"], summary["table_rows"]) == ("mean", 5)


@pytest.mark.parametrize(
    ("content", "phrase"),
    [
        ("metod = 'sif'", "Did you mean 'method'"),
        ("[fit]\nvector = 'x'", "Did you mean 'vectors'"),
        ("[fitt]\nseed = 1", "Did you mean 'fit'"),
        ("method = “sif”", "straight quotes"),
        ("sif-a = 1\nsif_a = 2", "twice"),
    ],
)
def test_mistakes_in_a_toml_file(cli, tmp_path, content, phrase):
    (tmp_path / "settings.toml").write_text(content)
    assert cli("fit", "--config", tmp_path / "settings.toml").refused("settings.toml", phrase)


def test_summaries_in_words(toy, tmp_path, capsys):
    (tmp_path / "in.txt").write_text("w1 w2 w3 zzz\n\n")
    encode = ["encode", "--model", toy.model, "--input", tmp_path / "in.txt", "--output", tmp_path / "out"]
    for arguments, phrase in (
        (encode, "Known tokens: 75.0% of 4."),
        (encode, "Nothing to do"),
        (["inspect", tmp_path / "out"], "'zzz' (1)"),
        (["inspect", toy.model], "Method: mean; 200 words, 8 features"),
    ):
        assert main(list(map(str, arguments))) == 0
        assert phrase in capsys.readouterr().out


def test_no_java_names_the_way_out(toy, tmp_path):
    (tmp_path / "in.txt").write_text("w1\n")
    script = "import sys; sys.prefix = '.'; from sparkpool.cli.main import main; sys.exit(main())"
    flags = ["encode", "--model", toy.model, "--input", "in.txt", "--output", "out", "--master", "local"]
    environment = {**os.environ, "JAVA_HOME": "", "PATH": str(tmp_path)}
    ran = subprocess.run(
        [sys.executable, "-c", script, *flags], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert ran.returncode == 2 and "Java 17" in ran.stderr and "Traceback" not in ran.stderr
    assert [file.name for file in tmp_path.iterdir()] == ["in.txt"]


def test_a_summary_survives_an_ascii_locale(monkeypatch):
    monkeypatch.setattr(Command, "run", lambda *_: {})
    monkeypatch.setattr(Command, "describe", lambda *_: ["Unknown: café"])
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(written := io.BytesIO(), "ascii", write_through=True))
    assert main(["inspect", "model"]) == 0
    assert written.getvalue() == b"Unknown: caf\\xe9\n"

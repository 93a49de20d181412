"""Runs the examples of the README and the manual as real processes, with nothing patched."""

import re
import shlex
import shutil
import sys
import tomllib
from itertools import takewhile

import pytest

from tests.cluster.machines import environment, run
from tests.manual.inputs import CLUSTER_SERVERS, PLACEHOLDERS, PYTHON_SETUP, SERVERS
from tests.manual.pages import PAGES, ROOT, python_blocks, shell_commands, toml_blocks

_STARTS_SPARK = re.compile(r"spark-submit|--(master|where|table|writer spark)\b|pyspark|sparkpool\.spark")
_DEVELOPMENT = re.compile(r"make |python3? -m benchmarks")
# The setting that names what a command writes. For all other commands it is "output".
_WRITES = {"fit": "model", "train": "predictor", "topics": "predictor", "evaluate": "report"}


def is_quick(example):
    return not (_STARTS_SPARK.search(example) or any(server in example for server in SERVERS))


def for_each_page(find):
    """One quick test runs a page's examples up to the first that starts Spark. A slow one runs them all."""
    cases = []
    for page in PAGES:
        examples, name = find(page), str(page.relative_to(ROOT))
        if quick := list(takewhile(is_quick, examples)):
            cases.append(pytest.param(quick, id=name))
        if quick != examples:
            needs_jars = any(server in example for example in examples for server in CLUSTER_SERVERS)
            marks = [pytest.mark.cluster, pytest.mark.long] if needs_jars else [pytest.mark.slow]
            cases.append(pytest.param(examples, id=f"{name}-on-spark", marks=marks))
    return pytest.mark.parametrize("examples", cases)


def filled_in(example, request):
    for text, fixture in SERVERS.items():
        if text in example:
            example = example.replace(text, request.getfixturevalue(fixture))
    for text, value in PLACEHOLDERS.items():
        example = re.sub(rf"(?<![^\s\"'=]){re.escape(text)}(?![A-Z_])", value, example)
    return example


def run_in(folder, *command):
    own = {"HF_HOME": folder / "huggingface", "SPARK_CONF_DIR": folder / "spark-conf"}
    return run(command, folder, environment(**own, HF_HUB_OFFLINE=1))


def user_commands(page):
    return [line for line in shell_commands(page) if not _DEVELOPMENT.match(line)]


@for_each_page(user_commands)
def test_commands(examples, folder, request):
    for line in (filled_in(example, request) for example in examples):
        name = re.search(r"(?:sparkpool +|jobs/)(\w+)|$", line)[1]
        # Two examples may write to the same name, and the second would be refused without --overwrite.
        if written := re.search(rf"--{_WRITES.get(name, 'output')} +(\w[\w/-]*)(\s|$)", line):
            shutil.rmtree(folder / written[1], ignore_errors=True)
        run_in(folder, "sh", "-c", line)


@for_each_page(python_blocks)
def test_python(examples, folder, request):
    """The blocks of a page make one script."""
    script = filled_in("\n".join(examples), request)
    setup = [code for key, code in PYTHON_SETUP.items() if key in script]
    (folder / "example.py").write_text("\n".join([*setup, script]))
    run_in(folder, sys.executable, "example.py")


@for_each_page(toml_blocks)
def test_settings_files(examples, folder, request):
    """A file with a [run] section is given to `run`, and any other to the command of each section."""
    for example in examples:
        (folder / "example.toml").write_text(text := filled_in(example, request))
        settings = tomllib.loads(text)
        sections = [name for name, value in settings.items() if isinstance(value, dict)]
        assert sections, "The example needs a section that names its command."
        if "run" in sections:
            run_in(folder, "sparkpool", "run", "example.toml")
            continue
        for name in sections:
            if written := (settings | settings[name]).get(_WRITES.get(name, "output")):
                shutil.rmtree(folder / written.lstrip("/"), ignore_errors=True)
            run_in(folder, "sparkpool", name, "--config", "example.toml")


def development_commands(program):
    lines = (shlex.split(line, comments=True) for page in PAGES for line in shell_commands(page))
    return [words for words in lines if _DEVELOPMENT.match(" ".join(words)) and words[0].startswith(program)]


def test_make_has_every_target_that_the_pages_name(tmp_path):
    """CI runs the targets that test and lint, and the demo. The others need data sets or take hours."""
    targets = {words[1] for words in development_commands("make")}
    assert "demo" in targets
    run(["make", "--dry-run", "--directory", ROOT, *targets], tmp_path, environment())


@pytest.mark.slow
@pytest.mark.parametrize("module", sorted({words[2] for words in development_commands("python")}))
def test_every_benchmark_that_the_pages_name_starts(module, tmp_path):
    assert "usage:" in run([sys.executable, "-m", module, "--help"], tmp_path, environment(PYTHONPATH=ROOT))

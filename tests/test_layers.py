import ast
import re
import subprocess
import sys
from collections import Counter
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

import pytest

import sparkpool

ROOT = Path(sparkpool.__file__).parent
ORDER = ["engine", "store", "features", "sources", "vectors", "stats", "tokens", "model", "pairs"]
ORDER += ["destinations", "pipeline", "learning", "matching", "spark", "commands", "cli"]


def imports_of(file):
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{file} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize("package", ORDER)
def test_a_package_imports_only_those_before_it(package):
    forbidden = [f"sparkpool.{later}." for later in ORDER[ORDER.index(package) + 1 :]]
    forbidden += ["pyspark.", "py4j."] if package != "spark" else []
    files = list((ROOT / package).rglob("*.py"))
    wrong = [
        (f.name, name) for f in files for name in imports_of(f) if f"{name}.".startswith(tuple(forbidden))
    ]
    assert files and not wrong


def test_every_package_has_its_place():
    assert {file.parent.name for file in ROOT.glob("*/__init__.py")} == set(ORDER)


def test_the_top_level_api_does_not_import_spark(toy):
    script = (
        "import sys, sparkpool; [getattr(sparkpool, name) for name in sparkpool.__all__];"
        f"sparkpool.Encoder.load({str(toy.model)!r}).encode(['w1']); print('pyspark' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "False\n"


def test_modules_outside_the_packages_import_none_of_them():
    forbidden = ("pyspark.", *(f"sparkpool.{package}." for package in ORDER))
    files = [file for file in ROOT.glob("*.py") if not file.name.startswith("__")]
    assert files and not [name for file in files for name in imports_of(file) if name.startswith(forbidden)]


def test_no_two_modules_or_classes_share_a_name():
    files = [file for file in ROOT.rglob("*.py") if file.name != "__init__.py"]
    classes = (node for file in files for node in ast.walk(ast.parse(file.read_text())))
    for names in (
        [f.name for f in files],
        [c.name.lstrip("_") for c in classes if isinstance(c, ast.ClassDef)],
    ):
        assert not [name for name, count in Counter(names).items() if count > 1]


def import_graph(root):
    """For each module, the modules of the package that it imports anywhere, by statement or by name."""
    files = {
        ".".join(file.relative_to(root.parent).with_suffix("").parts).removesuffix(".__init__"): file
        for file in root.rglob("*.py")
    }
    graph = {}
    for module, file in files.items():
        # The version is a constant, which the package defines before it imports any of its public names.
        names = [name for name in imports_of(file) if not name.endswith(".__version__")]
        graph[module] = {name if name in files else name.rpartition(".")[0] for name in names} & files.keys()
        if "import_module" in file.read_text():
            texts = [n.value for n in ast.walk(ast.parse(file.read_text())) if isinstance(n, ast.Constant)]
            # A text such as "sparkpool.commands." begins an f-string, which can name any module there.
            graph[module] |= {name for name in files if {name, f"{name.rpartition('.')[0]}."} & set(texts)}
        graph[module].discard(module)
    return graph


def import_circle(root):
    try:
        TopologicalSorter(import_graph(root)).prepare()
    except CycleError as error:
        return error.args[1]
    return None


def test_there_is_no_import_circle():
    assert import_circle(ROOT) is None


@pytest.mark.parametrize(
    "back",
    ["from pkg.a import f", "from pkg import a", "import_module('pkg.a')", "import_module(f'pkg.{x}')"],
)
def test_a_circle_through_a_function_is_found(save, tmp_path, back):
    save("pkg/a.py", "import pkg.b")
    save("pkg/b.py", f"def g(x):\n    {back}")
    assert set(import_circle(tmp_path / "pkg")) == {"pkg.a", "pkg.b"}


def test_no_function_imports_a_part_of_pandas():
    """Two tasks in threads that do so at once can deadlock, if pandas is not loaded yet."""
    inner_import = re.compile(r"^ +(from|import) pandas\.", re.M)
    assert not [file.name for file in ROOT.rglob("*.py") if inner_import.search(file.read_text())]

"""The manual's examples run, its links resolve, and it names every column and option.

A page's blocks run in order, in one empty folder that has `notebooks/data`. `pycon` is a doctest.
`python` is a script, or with a first line `# name.py` a file to save. `sh` is commands, each of
which must succeed unless its comment starts with `exits N`. A block after `<!-- needs X -->` runs
with the others so marked, if X is installed.
"""

import doctest
import importlib
import importlib.util
import os
import re
import shlex
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

import shardwire
from shardwire.analysis.review.diff import DIFF_SCHEMA
from shardwire.cli.main import cli
from tests.support.files import SCHEMAS, TABLES
from tests.support.rules import FATAL_RULES

ROOT = Path(__file__).parents[2]
PACKAGE = Path(shardwire.__file__).parent
PAGES = {
    path.relative_to(ROOT).as_posix(): path.read_text(encoding="utf-8")
    for path in [ROOT / "README.md", ROOT / "tests/data/README.md", *sorted(ROOT.glob("docs/*.md"))]
}
BLOCK = re.compile(r"^(?:<!-- needs (\w+) -->\n)?```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
EXAMPLES = sorted({(page, needs) for page, text in PAGES.items() for needs, _, _ in BLOCK.findall(text)})
MODULES = [
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts)
    for path in sorted(PACKAGE.rglob("*.py"))
    if ">>> " in path.read_text(encoding="utf-8")
]

# The commands of this interpreter. `make` would install packages and run these tests, so it only plans.
SHELL = f"""
python() {{ {shlex.quote(sys.executable)} "$@"; }}
shardwire() {{ python -m shardwire "$@"; }}
make() {{ command make --dry-run -C {shlex.quote(str(ROOT))} "$@"; }}
"""


def run(arguments, status=0):
    paths = os.pathsep.join([str(PACKAGE.parent), *sys.path])
    environment = {**os.environ, "PYTHONPATH": paths, "JAX_PLATFORMS": "cpu", "TPU_SKIP_MDS_QUERY": "1"}
    result = subprocess.run(arguments, capture_output=True, text=True, env=environment, timeout=600)
    assert result.returncode == status, f"{arguments[-1]}\n{result.stdout}\n{result.stderr}"
    assert status == 0 or "Traceback" not in result.stderr


def run_commands(text):
    for command in text.replace("\\\n", "").splitlines():
        status = re.search(r"# exits (\d)", command)
        run(["bash", "-c", SHELL + command], int(status[1]) if status else 0)


def run_script(text):
    name = re.match(r"# (\w+\.py)\n", text)
    Path(name[1] if name else "example.py").write_text(text, encoding="utf-8")
    if not name:
        run([sys.executable, "example.py"])


def run_session(text, page, names):
    test = doctest.DocTestParser().get_doctest(text, names, page, page, 0)
    failed, attempted = doctest.DocTestRunner(False, False, doctest.NORMALIZE_WHITESPACE).run(test, clear_globs=False)
    assert attempted and not failed
    names.update(test.globs)


@pytest.mark.parametrize(("page", "needs"), EXAMPLES)
def test_examples(page, needs, tmp_path, monkeypatch):
    if needs and importlib.util.find_spec(needs) is None:
        pytest.skip(f"{needs} is not installed")
    shutil.copytree(ROOT / "notebooks/data", tmp_path / "notebooks/data")
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "example"}
    runners = {"sh": run_commands, "python": run_script, "pycon": lambda text: run_session(text, page, names)}
    for mark, language, text in BLOCK.findall(PAGES[page]):
        if mark == needs and language != "text":
            runners[language](text)


@pytest.mark.parametrize("module", MODULES)
def test_docstring_examples(module):
    failed, attempted = doctest.testmod(importlib.import_module(module), verbose=False)
    assert attempted and not failed


def anchors(path):
    headings = re.findall(r"^#+ (.*)", BLOCK.sub("", path.read_text(encoding="utf-8")), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_relative_links_resolve():
    broken = []
    for page, text in PAGES.items():
        for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", BLOCK.sub("", text)):
            target = (ROOT / page).parent / name if name else ROOT / page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append((page, name, anchor))
    assert broken == []


def test_the_readme_lists_every_page_and_extra():
    readme = PAGES["README.md"]
    extras = set(tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"])
    assert [page for page in PAGES if page.startswith("docs/") and f"]({page})" not in readme] == []
    assert set(re.findall(r"`(\w+)`", re.search(r"The extras are (.*)", readme)[1])) == extras - {"test", "dev"}


@pytest.mark.parametrize("table", [*TABLES, "shards", "diff"])
def test_every_column_is_described(table):
    section = PAGES["docs/tables.md"].split(f"\n## {table}\n")[1].split("\n## ")[0]
    described = re.findall(r"`(\w+)`", " ".join(re.findall(r"^\|([^|]*)\|", section, re.MULTILINE)))
    inherited = SCHEMAS["tensors"] if table == "replicated" else ["file"] * (table != "diff")
    assert described == [column for column in SCHEMAS.get(table, DIFF_SCHEMA) if column not in inherited]


def test_the_rules_that_make_a_tensor_invalid_are_marked():
    assert set(re.findall(r"^\| `([a-z-]+)` \| error \| †", PAGES["docs/checks.md"], re.MULTILINE)) == FATAL_RULES


def test_every_command_and_option_is_described():
    page = PAGES["docs/command-line.md"]
    options = {name for command in cli.commands.values() for option in command.params for name in option.opts[:1]}
    assert set(cli.commands) <= anchors(ROOT / "docs/command-line.md")
    assert {name for name in options if name.startswith("--")} <= set(re.findall(r"--[a-z-]+", page))

"""The corpus of whole compilations, and their producers' answers."""

import json

import pytest

from tests.support.upb import CORPUS

PROGRAMS = CORPUS / "programs"
ALLOCATED = "argument_bytes output_bytes alias_bytes temp_bytes constant_bytes host_bytes total_bytes".split()


def cases_with(pattern):
    names = sorted({path.relative_to(PROGRAMS).parts[0] for path in PROGRAMS.glob(f"*/{pattern}")} - {"cpu_several"})
    return pytest.mark.parametrize("case", names or [pytest.param("", marks=pytest.mark.skip("no SHARDWIRE_CORPUS"))])


def truth_of(case):
    return json.loads((PROGRAMS / case / "truth.json").read_text())


def copy_of(case, pattern, folder):
    """A dump folder with only some of its files."""
    for path in (PROGRAMS / case / "dump").glob(pattern):
        (folder / path.name).write_bytes(path.read_bytes())
    return folder

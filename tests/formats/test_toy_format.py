"""A format in one file: what it declares is all that `scan`, the commands and the export need.

docs/architecture.md shows the same declarations.
"""

import pickle
import re
from dataclasses import dataclass

import polars as pl
import pytest

import shardwire as sw
from shardwire.analysis.scanning import read_files
from shardwire.cli.main import run
from shardwire.formats.declarations import Encoding, Format, Options, Table
from shardwire.formats.models import Models
from shardwire.formats.registry import FORMATS
from shardwire.formats.sections import Listing
from shardwire.sharding.problems import Problems
from shardwire.sharding.rules import ERROR, Rule
from shardwire.sources.file import ModelFile
from shardwire.sources.source import InMemory
from tests.support.files import exported, write
from tests.support.models import halved
from tests.support.upb import EXAMPLES


@dataclass(kw_only=True)
class Racks(Models):
    hosts: pl.DataFrame


class RackRule(Rule):
    IDLE_HOST = "idle-host", ERROR


def load(file, contents):
    return [pl.read_csv(contents.text().encode())]


def read(group, options):
    hosts = pl.concat(table.with_columns(file_id=number) for number, table in enumerate(group.rows))
    return Racks(files=group.files, hosts=hosts)


def check(racks):
    problems = Problems()
    problems.add(RackRule.IDLE_HOST, racks.hosts["chips"].to_numpy() == 0, "the host has no chips; remove it")
    yield problems.at(racks.hosts.select("file_id", node="host"))


def report(excerpt):
    yield Listing(["Hosts", "chips"], [[host, str(chips)] for _, host, chips in excerpt.rows("hosts").rows()])


HOSTS = Table(
    name="hosts",
    doc="A row for each host.",
    columns={"host": pl.String, "chips": pl.Int64},
    query=lambda racks: racks.hosts,
    report=report,
)
RACKS = Format(
    kind="rack",
    title="rack list",
    phrase="a rack list",
    encodings=[Encoding(suffixes=[".rack"], opening=re.compile("host,chips"), load=load)],
    read=read,
    tables=[HOSTS],
    rules=RackRule,
    checks=[check],
)
TEXT = "host,chips\nalpha,8\nbeta,0\n"
ROWS = [("site/a.rack", "alpha", 8), ("site/a.rack", "beta", 0)]


@pytest.fixture(autouse=True)
def site(in_empty_folder):
    write("site/a.rack", TEXT)
    write("site/m.onnx", halved())
    FORMATS.append(RACKS)
    yield
    FORMATS.remove(RACKS)


def test_scan():
    inventory = sw.scan("site")
    assert inventory.files().select("kind", "module").rows() == [("rack", "a.rack"), ("onnx", "m.onnx")]
    assert inventory.table("hosts").rows() == ROWS and len(inventory.tensors()) == 1


def test_report(capsys):
    assert run(["report", "site"]) == 0
    assert re.search(r"rack list\s+Hosts +chips\s+alpha +8\s+beta +0", capsys.readouterr().out)
    assert run(["report", "site", "--table", "hosts", "--format", "csv"]) == 0
    assert pl.read_csv(capsys.readouterr().out.encode()).rows() == ROWS


def test_check(capsys):
    assert run(["check", "site"]) == 1
    assert "idle-host: node beta: the host has no chips" in capsys.readouterr().out


def test_export():
    sw.export("site", "out")
    assert exported("hosts").rows() == ROWS and exported("findings")["rule"].to_list() == ["idle-host"]


def test_a_source_need_not_be_a_path():
    file = ModelFile(0, "site/a.rack", InMemory(TEXT.encode()))
    assert read_files([file], Options()).table(HOSTS).rows() == ROWS


def test_an_inventory_and_its_placements_pickle():
    inventory = sw.scan(["site", EXAMPLES])
    again = pickle.loads(pickle.dumps(inventory))
    for name in ("hosts", "tensors", "shards", "memory", "findings", "collectives", "reshards", "stages", "clusters"):
        assert len(again.table(name)) and again.table(name).equals(inventory.table(name))
    for tensor_id in inventory.tensors()["tensor_id"].gather_every(7):
        placement = inventory.placement(tensor_id)
        assert pickle.loads(pickle.dumps(placement)).shards().equals(placement.shards())

"""Every program of the corpus, in every form that people hold, against JAX's, XLA's and xprof's answers."""

import shutil

import polars as pl
import pytest

import shardwire as sw
from shardwire.protos.xla import ShapeProto
from tests.support.files import write
from tests.support.programs import ALLOCATED, PROGRAMS, cases_with, copy_of, truth_of
from tests.support.samples import MODULE
from tests.support.upb import needs_corpus
from tests.support.wire import delimited

LOCAL = ["index", "dtype", "shard_shape", "shard_bytes", "memory_kind"]
GLOBAL = [*LOCAL, "global_shape", "global_bytes", "copies", "spec", "copied_over"]
TRAFFIC = ["opcode", "group_size", "runs", "result_bytes", "sent_bytes", "source"]


def one_program(path):
    inventory = sw.scan(path)
    assert inventory.files()["status"].to_list().count("ok") == 1
    assert inventory.findings().filter(severity="error").is_empty()
    return inventory


def assert_tensors(inventory, role, expected, columns):
    found = inventory.tensors().filter(role=role).rename({"shape": "global_shape"})
    assert found.select(columns).rows() == [tuple(each[name] for name in columns) for each in expected]


def assert_parameters(inventory, truth, columns):
    assert_tensors(inventory, "parameter", truth["parameters"], columns)


def assert_names(inventory, truth):
    names = inventory.tensors().filter(role="parameter")["tensor"]
    assert list(names) == [each["name"] or name for each, name in zip(truth["parameters"], names, strict=True)]


def assert_memory(inventory, truth):
    held = inventory.memory().select("weight_bytes", "host_bytes").rows()
    assert held == [(truth["memory"]["weight_bytes"], truth["memory"]["host_bytes"])] * truth["num_devices"]


def assert_summary(inventory, truth, columns):
    assert inventory.summary().select(columns).to_dicts() == [{name: truth["summary"][name] for name in columns}]


def assert_traffic(inventory, truth, columns):
    found = inventory.collectives().with_columns(pl.col("opcode").str.strip_suffix("-start")).select(columns).rows()
    expected = [tuple(each[name] for name in columns) for each in truth["collectives"]]
    assert sorted(found, key=str) == sorted(expected, key=str)


def assert_warnings(inventory, truth):
    for rule, names in truth["warnings"].items():
        named = set(inventory.findings().filter(rule=rule)["tensor"])
        assert set(names["must"]) <= named <= {*names["must"], *names["may"]}
    assert set(inventory.findings().filter(severity="warning")["rule"]) <= set(truth["warnings"])


@cases_with("dump/*.hlo.pb")
@pytest.mark.parametrize("pattern", ["*.hlo.pb", "*"])
def test_a_folder_with_protos(case, pattern, tmp_path):
    inventory, truth = one_program(copy_of(case, pattern, tmp_path)), truth_of(case)
    assert_parameters(inventory, truth, GLOBAL)
    assert_tensors(inventory, "output", truth["outputs"], GLOBAL)
    assert_names(inventory, truth)
    assert_memory(inventory, truth)
    assert_summary(inventory, truth, list(truth["summary"]))
    assert_traffic(inventory, truth, [*TRAFFIC, "axes", "node", "op_name"])
    assert_warnings(inventory, truth)

    buffers = inventory.buffers()
    by_role = dict(buffers.group_by("role").agg(pl.col("bytes").sum()).rows())
    assert by_role == {role: size for role, size in truth["bytes_at_peak"].items() if size}
    assert buffers["bytes"].head(10).to_list() == [each["bytes"] for each in truth["buffers"]]
    for each in truth["buffers"]:
        each["tensor"] = each["tensor"] or (each["node"] if each["role"] == "parameter" else None)
        others = each.pop("other_sources", [])
        assert (
            each in buffers.drop("file").to_dicts() or buffers.filter(bytes=each["bytes"])["source"].is_in(others).any()
        )


@cases_with("dump/*.txt")
def test_a_folder_with_text(case, tmp_path):
    inventory, truth = one_program(copy_of(case, "*.txt", tmp_path)), truth_of(case)
    assert_parameters(inventory, truth, GLOBAL)
    assert_tensors(inventory, "output", truth["outputs"], [*LOCAL, "global_shape"])
    assert_names(inventory, truth)
    assert_memory(inventory, truth)
    assert_summary(inventory, truth, ["module", "num_devices", "mesh", "weight_bytes", "sent_bytes", *ALLOCATED])
    assert_traffic(inventory, truth, [*TRAFFIC, "axes"])
    assert_warnings(inventory, truth)

    assert inventory.summary()["peak_bytes"][0] is None
    assert inventory.buffers()["bytes"].sum() == truth["printed_peak"]["bytes"]
    for each in truth["printed_peak"]["largest"]:
        assert each in inventory.buffers().select("node", "bytes", "source").to_dicts()


@cases_with("compiled.txt")
def test_compiled_text(case):
    inventory, truth = one_program(PROGRAMS / case / "compiled.txt"), truth_of(case)
    assert_parameters(inventory, truth, LOCAL)
    assert_memory(inventory, truth)
    assert_summary(inventory, truth, ["module", "num_devices", "weight_bytes", "sent_bytes"])
    assert_traffic(inventory, truth, TRAFFIC)
    assert inventory.summary()["total_bytes"][0] is None


@cases_with("lowered.mlir")
def test_stablehlo(case):
    inventory, truth = one_program(PROGRAMS / case / "lowered.mlir"), truth_of(case)
    assert inventory.files().select("kind", "phase", "num_devices").row(0) == (
        "stablehlo",
        "global",
        truth["num_devices"],
    )
    placed = [] if truth["mesh"] is None else ["shard_shape", "copies", "spec", "copied_over"]
    assert_parameters(inventory, truth, ["index", "dtype", "global_shape", "memory_kind", *placed])
    assert_names(inventory, truth)


@cases_with("profile.xplane.pb")
def test_a_profile(case):
    path, truth = PROGRAMS / case / "profile.xplane.pb", truth_of(case)
    assert sorted(sw.scan(path).summary()["module"]) == sorted(truth["profile_modules"])
    inventory = sw.scan(path, modules=truth["module"])
    assert_parameters(inventory, truth, GLOBAL)
    assert_summary(inventory, truth, list(truth["summary"]))


@needs_corpus
@pytest.mark.parametrize("form", ["zip", "tar", "gztar", "xztar"])
def test_an_archive_is_its_folder(form, tmp_path):
    archive = shutil.make_archive(tmp_path / "run", form, PROGRAMS / "gpu_moe", "dump")
    truth = truth_of("gpu_moe")
    for given in (archive, f"file://{archive}"):
        assert_summary(one_program(given), truth, list(truth["summary"]))


@needs_corpus
def test_several_programs_in_one_folder():
    expected = [each["summary"] for each in truth_of("cpu_several")["programs"]]
    assert sw.scan(PROGRAMS / "cpu_several/dump").summary().select(list(expected[0])).to_dicts() == expected
    assert sw.scan(PROGRAMS / "cpu_several/dump", modules="jit_st*").summary()["module"].to_list() == ["jit_step"] * 2


@cases_with("dump/*.txt")
def test_text_and_proto_agree_on_each_module(case):
    texts = (PROGRAMS / case / "dump").glob("*.txt")
    for text in (path for path in texts if path.with_suffix(".hlo.pb").exists()):
        from_text, from_proto = sw.scan(text), sw.scan(text.with_suffix(".hlo.pb"))
        assert from_text.files().drop("file").equals(from_proto.files().drop("file")), text.name
        is_global = from_text.files()["phase"][0] == "global"
        columns = from_text.tensors().columns[1:] if is_global else ["role", "tensor", *LOCAL]
        # Text may leave out a `get-tuple-element`, with its sharding.
        ours, theirs = (each.tensors().filter(pl.col("role") != "activation") for each in (from_text, from_proto))
        assert ours.select(columns).rows() == theirs.select(columns).rows(), text.name
        ours, theirs = (each.collectives().select("node", "op_name", *TRAFFIC) for each in (from_text, from_proto))
        assert ours.sort("node").rows() == theirs.sort("node").rows(), text.name


def test_extract_keeps_the_programs_of_a_profile_apart(tmp_path):
    def program(key):
        return delimited(
            4, bytes([8, key]) + delimited(2, delimited(5, b"\x08\x01" + delimited(6, delimited(1, MODULE))))
        )

    stat_names = delimited(5, b"\x08\x01" + delimited(2, delimited(2, b"Hlo Proto")))
    plane = delimited(2, b"/host:metadata") + program(1) + program(2) + stat_names
    files = sw.extract(ShapeProto, write(tmp_path / "host.xplane.pb", delimited(1, plane)))[1]["file"]
    assert files.n_unique() == 2 and len(files) > 2 and files.is_sorted()

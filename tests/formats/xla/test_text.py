"""HLO text and text dumps. The expected values are JAX's, or follow from the text."""

import bz2
import io
import json
import os
import pickle
import shutil
import tarfile
import zipfile
from pathlib import Path

import pytest

import shardwire as sw
from tests.support.files import exported, scan_and_hear, write
from tests.support.hlo_text import QUARTERS, compiled, lowered, module_text, quarter
from tests.support.samples import MODULE
from tests.support.upb import DATA

pytestmark = pytest.mark.usefixtures("in_empty_folder")
DUMP = DATA / "gpu_text"
TRUTH = json.loads((DATA / "gpu_text.json").read_text())
COMPILED = next(DUMP.glob("*after_optimizations.txt")).read_text()


def parameters(given, *columns, **options):
    return sw.scan(given, **options).tensors().filter(role="parameter").select(columns).rows()


def test_a_text_dump_gives_jaxs_figures():
    inventory = pickle.loads(pickle.dumps(sw.scan(DUMP)))
    assert inventory.summary().select(list(TRUTH["summary"])).to_dicts() == [{**TRUTH["summary"], "peak_bytes": None}]
    columns = ["axes", "runs", "sent_bytes", "source"]
    expected = [tuple(each[name] for name in columns) for each in TRUTH["collectives"]]
    assert sorted(inventory.collectives().select(columns).rows()) == sorted(expected)
    assert inventory.buffers()["bytes"].sum() == TRUTH["printed_peak"]["bytes"]
    assert [detail and detail[:4] for detail in inventory.files()["detail"]].count("used") == 3


SAVED = {
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "bom": lambda text: text.encode("utf-8-sig"),
    "powershell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "fenced": lambda text: f"```\n{text}```\n".encode(),
    "indented": lambda text: "".join(f"    {line}  \n" for line in text.splitlines()).encode(),
    "web page": lambda text: text.replace("\n  ", "\n\u00a0\u00a0").encode(),
    "coloured": lambda text: text.replace("ROOT", "\x1b[1mROOT\x1b[0m").encode(),
    "notebook cell": lambda text: repr(text).encode(),
    "after a warning": lambda text: f"WARNING: no GPU found\n{text}Done.\n".encode(),
    "no last line break": lambda text: text.rstrip().encode(),
}


@pytest.mark.parametrize("form", SAVED)
def test_text_as_people_save_it(form):
    clean, saved = sw.scan(COMPILED), sw.scan(write("step.txt", SAVED[form](COMPILED)))
    for table in ("summary", "tensors", "collectives"):
        assert saved.table(table).drop("file").equals(clean.table(table).drop("file"))


def test_text_that_is_cut_anywhere_is_an_error_with_its_line():
    whole = COMPILED.rstrip()
    for place in range(20, len(whole), 97):
        write(f"cut/{place}.txt", whole[:place])
    files = scan_and_hear("cut")[0].files()
    assert set(files["status"]) == {"error"} and files["detail"].str.contains(r"^line \d+: ").all()


def test_an_error_names_the_line_in_the_whole_file():
    text = lowered() + lowered().replace("f32[16,8]{1,0} negate", "f32[16,8 negate")
    assert scan_and_hear(write("two.txt", text))[0].files()["detail"][0].startswith("line 11: ")


@pytest.mark.parametrize("kept", [0.3, 0.6])
def test_a_buffer_assignment_that_is_cut_gives_no_total(kept, tmp_path):
    folder = shutil.copytree(DUMP, tmp_path / "dump")
    path = next(folder.glob("*buffer-assignment.txt"))
    lines = path.read_text().splitlines(keepends=True)
    path.write_text("".join(lines[: int(kept * len(lines))]))
    inventory, told = scan_and_hear(folder)
    assert inventory.summary()["total_bytes"].to_list() == [None] and "cut short" in told


def test_names_lose_their_escapes_and_hide_no_keyword():
    metadata = r'metadata={op_name="p[\'\303\251\'] \" sharding={replicated}"}'
    text = module_text("m", f"ROOT p = f32[4] parameter(0), {metadata}")
    assert parameters(text, "tensor", "placement") == [("p['é'] \" sharding={replicated}", "unannotated")]


@pytest.mark.parametrize(("config", "runs"), [('{"known_trip_count":{"n":"7"}}', [7, 8]), ("{}", [None, None])])
def test_a_loops_condition_runs_once_more(config, runs):
    def looping(name):
        permute = "collective-permute(p), channel_id=1, source_target_pairs={{0,1}}"
        return f"{name} {{\n  p = f32[8] parameter(0)\n  ROOT r = f32[8] {permute}\n}}\n"

    loop = f"ROOT w = f32[8] while(x), condition=test, body=step, backend_config={config}"
    inventory = sw.scan(compiled("x = f32[8] parameter(0)", loop, before=looping("step") + looping("test")))
    assert inventory.collectives()["runs"].to_list() == runs
    assert inventory.summary()["sent_bytes"].to_list() == [runs[0] and 15 * 32]


@pytest.mark.parametrize(
    ("groups", "axes", "size"),
    [
        ("{{0,1},{2,3}}", ["b"], 2),
        ("{}", ["a", "b"], 4),
        ("[2,2]<=[2,2]T(1,0)", ["a"], 2),
        ("mesh['axis_0'=2,'axis_1'=2], device_ids=([2,2]T(1,0)) {'axis_1'}", ["a"], 2),
        ("mesh['axis_0'=4] {'axis_0':(2)2}", ["b"], 2),
    ],
)
def test_groups_in_every_encoding(groups, axes, size):
    operation = f"all-reduce(p), channel_id=1, replica_groups={groups}, use_global_device_ids=true"
    text = compiled("p = f32[9] parameter(0)", f"ROOT r = f32[9] {operation}")
    found = sw.scan(text, mesh={"a": 2, "one": 1, "b": 2}).collectives().select("axes", "group_size", "sent_bytes")
    assert found.rows() == [(axes, size, 2 * 36 * (size - 1) // size)]


def test_a_mesh_names_only_programs_of_its_size():
    assert parameters(lowered(), "spec", "copied_over", mesh={"a": 2, "b": 2}) == [("P(('a', 'b'), None)", [])]
    assert parameters(lowered(), "spec", "copied_over", mesh={"a": 8}) == [(None, None)]


def test_a_tpus_number_rises_between_phases():
    write("dump/module_0008.jit_f.cl_12.before_optimizations.txt", lowered())
    write("dump/module_0008.jit_f.cl_12.execution_options.txt", "num_replicas: 1")
    write("dump/module_0010.jit_f.cl_12.after_codegen.txt.bz2", bz2.compress(quarter().encode()))
    assert parameters("dump", "shape", "shard_shape", modules="jit_f") == [([16, 8], [4, 8])]


def test_a_first_phase_from_another_run_is_a_model_of_its_own():
    write("dump/module_0001.jit_f.before_optimizations.txt", lowered(rows=4096))
    write("dump/module_0001.jit_f.cpu_after_optimizations.txt", quarter())
    assert parameters("dump", "shape", "shard_shape") == [([4096, 8], [1024, 8]), (None, [4, 8])]


def test_labels_stand_for_paths():
    files = sw.scan({"live": lowered(), "saved": write("a.txt", lowered()), "again": "a.txt"}).summary()["file"]
    assert files.to_list() == ["live", "saved", "again"]
    assert sw.scan({"run": DUMP}).summary()["file"][0].startswith("run/module_")


def test_an_export_of_several_modules_and_of_companions():
    write("in/two.hlo", lowered("a") + lowered("b"))
    shutil.copytree(DUMP, "in/dump")
    assert sw.export("in", "out").equals(sw.scan("in").files())
    assert exported("tensors")["tensor_id"].is_unique().all()
    next(Path("in/dump").glob("*buffer-assignment.txt")).unlink()
    sw.export("in", "out")
    assert exported("summary")["total_bytes"].to_list() == [None] * 3


def test_tiles_that_double_a_parameter():
    def findings(shape):
        return (
            sw.scan(compiled(f"ROOT p = {shape} parameter(0), {QUARTERS}"))
            .findings()
            .filter(rule="padding")["rule"]
            .to_list()
        )

    assert findings("f32[8192,64]{1,0:T(8,128)}") == ["padding"]
    assert findings("f32[8192,64]{0,1:T(8,128)}") == findings("f32[8192,65]{1,0:T(8,128)}") == []


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("f.mlirbc", b"ML\xefR\x0d", "StableHLO bytecode"),
        (f"jit_f-{'0a' * 32}-cache", b"\x28\xb5\x2f\xfd", "compilation cache"),
        ("m.riegeli", b"\x83\xaf\x70\xd1\x0d\x88\x4a\x3f\0", "riegeli"),
        ("oom.log", b"jaxlib: RESOURCE_EXHAUSTED: Out of memory\n", "--xla_dump_to"),
    ],
)
def test_what_cannot_be_used_is_named(name, content, words):
    assert words in sw.scan(write(name, content)).files()["detail"][0]


@pytest.mark.parametrize("form", ["zip", "tar", "gztar"])
def test_a_cut_archive_is_an_error(form):
    path = Path(shutil.make_archive("run", form, DUMP))
    whole = path.read_bytes()
    first_member = 512 * (2 + min(DUMP.iterdir()).stat().st_size // 512 + 1)
    for size in (len(whole) // 2, min(first_member, len(whole) - 4)):
        path.write_bytes(whole[:size])
        assert scan_and_hear(path)[0].files()["status"].to_list() == ["error"]


def test_an_archive_past_the_limit_is_refused_by_its_headers():
    entry = tarfile.TarInfo("big.onnx")
    entry.size = 5 << 30
    assert "limit of 4 GiB" in scan_and_hear(write("big.tar", entry.tobuf() + bytes(1 << 14)))[1]


def test_an_archives_names_stay_inside_it():
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as archive:
        archive.writestr("../../m.txt", lowered())
    assert sw.scan(write("a.zip", data.getvalue())).files()["file"].to_list() == ["a.zip/m.txt"]


def test_text_that_lost_lines_in_its_middle_is_an_error():
    lines = COMPILED.splitlines()
    entry = next(number for number, line in enumerate(lines) if line.startswith("ENTRY"))
    gaps = [
        number for number, line in enumerate(lines) if " while(" in line or (number > entry and " parameter(" in line)
    ]
    for number in gaps:
        write(f"gaps/{number}.txt", "\n".join(lines[:number] + lines[number + 1 :]))
    assert len(gaps) > 2 and set(scan_and_hear("gaps")[0].files()["status"]) == {"error"}


CONSTANT = """module @jit_f attributes {mhlo.num_partitions = 1 : i32, mhlo.num_replicas = 1 : i32} {
  func.func public @main() {
    %cst = stablehlo.constant dense<"0x00"> : tensor<512x1024xf32>
    %zeros = stablehlo.constant dense<0.0> : tensor<512x1024xf32>
  }
}"""


def test_stablehlo_has_its_constants_and_may_have_one_device():
    assert sw.scan(CONSTANT).memory().select("device", "unannotated_bytes").rows() == [(0, 2 << 20)]


def test_the_stablehlo_in_a_dump_is_no_second_program():
    write("dump/module_0003.jit_f/module.mlir", CONSTANT)
    write("dump/module_0003.jit_f.cpu_after_optimizations.txt", quarter())
    assert sw.scan("dump").summary()["kind"].to_list() == ["hlo"]


def test_a_proto_from_an_earlier_run_gives_way_to_newer_text():
    os.utime(write("dump/module_0003.jit_f.cpu_after_optimizations.hlo.pb", MODULE), (1.7e9, 1.7e9))
    write("dump/module_0003.jit_f.cpu_after_optimizations.txt", quarter())
    assert parameters("dump", "shard_shape") == [([4, 8],)]


def test_notes_and_side_files_are_no_programs():
    write("notes.txt", "HloModule dumps are in the next folder.\n")
    write("._m.hlo.pb", b"")
    assert set(sw.scan(".").files()["status"]) == {"skipped"}


def test_digits_of_other_scripts_are_no_numbers():
    path = next(Path(shutil.copytree(DUMP, "dump")).glob("*buffer-assignment.txt"))
    path.write_text(path.read_text().replace(", page 0", ", color ٣, page 0", 1), "utf-8")
    assert sw.scan("dump").summary()["total_bytes"].to_list() == [TRUTH["summary"]["total_bytes"]]

"""`diff`, baselines and the gates, on real training steps. The figures are JAX's."""

import json
from pathlib import Path

import pytest

import shardwire as sw
from shardwire.cli.main import run
from tests.support.files import write
from tests.support.hlo_text import QUARTERS, compiled, lowered, module_text, quarter
from tests.support.programs import PROGRAMS, truth_of
from tests.support.upb import DATA, EXAMPLES, needs_corpus

pytestmark = pytest.mark.usefixtures("in_empty_folder")
REPLICATED, SHARDED = (str(EXAMPLES / "xla/gpu_step" / name) for name in ("before", "after"))
EMBEDDINGS = ["params['embed']", "opt['m']['embed']", "opt['v']['embed']"]


def named(*names):
    lines = [
        f'p{n} = f32[{4 * len(name)},8] parameter({n}), {QUARTERS}, metadata={{op_name="{name}"}}'
        for n, name in enumerate(names)
    ]
    return module_text("jit_f, num_partitions=4", *lines, "ROOT y = f32[] constant(0)")


def test_a_replicated_weight_is_one_change(capsys):
    changes = sw.diff(SHARDED, REPLICATED)
    assert changes.filter(role="parameter").select("tensor", "new").rows() == [
        (name, "float32[8192, 1024]: P(None, None)") for name in EMBEDDINGS
    ]
    assert changes.filter(role="output")["tensor"].to_list() == [f"new {name}" for name in EMBEDDINGS]
    assert changes.filter(role="program").select("tensor", "change").rows() == [
        ("total_bytes", "grew"),
        ("sent_bytes", "grew"),
    ]
    assert run(["diff", SHARDED, REPLICATED]) == 1
    assert capsys.readouterr().out.count("resharded") == 1


def test_parameters_pair_by_name_or_else_by_index():
    assert sw.diff(named("a", "bb", "ccc"), named("a", "ccc")).select("tensor", "change").rows() == [("bb", "removed")]
    assert sw.diff(named("four"), lowered()).filter(role="parameter").is_empty()


def test_without_placements_the_local_shapes_are_compared(capsys):
    assert run(["diff", write("a.txt", lowered()), write("b.txt", quarter())]) == 0
    assert "Not compared" in capsys.readouterr().out
    assert sw.diff(lowered(rows=32), quarter()).filter(role="parameter")["change"].to_list() == ["resharded"]


def test_a_move_to_the_host_is_a_change():
    old, new = (compiled(f"ROOT p = f32[4,8]{{1,0{space}}} parameter(0), {QUARTERS}") for space in ("", ":S(5)"))
    assert sw.diff(old, new).filter(role="parameter").select("change", "shard_bytes_delta").rows() == [("moved", -128)]


@pytest.mark.parametrize("made_from", [SHARDED, EXAMPLES / "onnx", EXAMPLES / "onnx/decoder.onnx", EXAMPLES / "xla"])
def test_a_baseline_stands_for_its_models(made_from):
    sw.baseline(made_from, "plan.json")
    assert (
        str(EXAMPLES) not in Path("plan.json").read_text() and json.loads(Path("plan.json").read_text())["version"] == 1
    )
    assert sw.diff("plan.json", made_from).is_empty()
    for other in (REPLICATED, EXAMPLES / "onnx/control_flow.onnx"):
        assert sw.diff("plan.json", other).drop("file").equals(sw.diff(made_from, other).drop("file"))
        assert sw.diff(other, sw.scan("plan.json")).drop("file").equals(sw.diff(other, made_from).drop("file"))


def test_a_baseline_of_version_1_still_opens():
    assert sw.diff(DATA / "version-1/baseline.json", DATA / "gpu_text").is_empty()


@pytest.mark.parametrize(
    ("change", "words"),
    [(('"version": 1', '"version": 2'), "upgrade"), (("]}\n ]}", ""), "cut short"), (('"role"', '"x"'), "again")],
)
def test_a_baseline_that_cannot_be_used_says_why(change, words):
    write("plan.json", (DATA / "version-1/baseline.json").read_text().replace(*change))
    with pytest.raises(ValueError, match=words):
        sw.diff("plan.json", SHARDED)


def test_the_limit_on_growth():
    def status(old, new, percent):
        return run(["diff", str(old), str(new), "--max-growth", percent])

    # The weights grow from 48 MiB to 132 MiB.
    assert [
        status(SHARDED, REPLICATED, "170"),
        status(SHARDED, REPLICATED, "180"),
        status(REPLICATED, SHARDED, "0"),
    ] == [1, 0, 0]
    assert status(DATA / "gpu_text", next((DATA / "gpu_text").glob("*after_optimizations.txt")), "1000") == 1
    assert status(SHARDED, DATA / "gpu_text", "1000") == 1


@pytest.mark.parametrize(
    ("options", "statuses"),
    [
        (["--max-device-bytes", "482436960"], [0, 0]),
        (["--max-device-bytes", "482436959"], [1, 0]),
        (["--max-weight-bytes", "100MiB"], [1, 0]),
        (["--max-sent-bytes", "124852231"], [1, 0]),
        (["--max-replicated-percent", "5"], [1, 0]),
        (["--max-replicated-percent", "5", "--allow-copies", "7"], [1, 0]),
        (["--max-replicated-percent", "5", "--allow-copies", "8"], [0, 0]),
        (["--max-replicated-percent", "5", "--allow-copies", "data"], [1, 0]),
        (["--max-replicated-percent", "5", "--allow-copies", "data,fsdp"], [0, 0]),
    ],
)
def test_gates(options, statuses):
    assert [run(["check", path, *options]) for path in (REPLICATED, SHARDED)] == statuses


def test_no_gate_passes_on_what_the_files_do_not_tell():
    assert run(["check", write("b.txt", quarter()), "--max-device-bytes", "1TB"]) == 1
    assert run(["check", "b.txt", "--max-replicated-percent", "99"]) == 1
    assert run(["check", write("a.txt", lowered()), "--max-sent-bytes", "1TB"]) == 1
    assert run(["check", str(EXAMPLES / "onnx/decoder.onnx"), "--max-sent-bytes", "1TB"]) == 1


def test_the_report_leads_with_the_answer_and_fits(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    assert run(["report", SHARDED]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert "jit_train_step   8 devices   fsdp=8" in lines and "Sends 119.1 MiB a step: fsdp 119.1" in lines
    assert any(line.startswith("Needs 376.2 MiB a device: 48.0 arguments (all donated)") for line in lines[:5])
    assert len(lines) <= 24 and max(map(len, lines)) <= 80


@needs_corpus
@pytest.mark.parametrize("case", ["act", "tie", "embed"])
def test_maxtexts_pull_requests(case):
    old, new = "gpu_llama8b_base", f"gpu_llama8b_pr_{case}"
    before, after = ({each["name"]: each["spec"] for each in truth_of(side)["parameters"]} for side in (old, new))
    changed = {name for name in before if before[name] != after.get(name)}
    totals = [
        (name, truth_of(new)["summary"][name] - truth_of(old)["summary"][name])
        for name in ("total_bytes", "sent_bytes")
    ]
    sw.baseline(PROGRAMS / old / "dump", "plan.json")
    for side in (PROGRAMS / old / "dump", "plan.json"):
        changes = sw.diff(side, PROGRAMS / new / "dump")
        assert set(changes.filter(role="parameter")["tensor"]) == changed
        assert set(changes.filter(role="output")["tensor"]) == {f"new {name}" for name in changed}
        assert changes.filter(role="program").select("tensor", "shard_bytes_delta").rows() == totals
    if case == "embed":
        changes = sw.diff(PROGRAMS / old / "compiled.txt", PROGRAMS / new / "compiled.txt")
        assert set(changes.filter(role="parameter")["tensor"]) == changed


def test_a_gate_fails_on_a_named_file_that_it_cannot_use():
    sw.baseline(SHARDED, "plan.json.gz")
    for other in (write("logged.txt", "I0101 x.py:1] " + lowered()), "plan.json.gz"):
        assert run(["check", SHARDED, str(other), "--max-weight-bytes", "1TB"]) == 1
    assert sw.diff("plan.json.gz", SHARDED).is_empty()


def test_labels_and_modules_choose_the_pairs():
    small, large = lowered(), lowered(rows=32)
    sw.baseline({"a": small, "b": large, "c": lowered("other")}, "plan.json")
    assert sw.diff("plan.json", {"b": large, "a": small}, modules="jit_*").is_empty()


def test_a_lost_donation_shows_without_the_totals():
    donating = quarter().replace(
        "is_scheduled=true", "is_scheduled=true, input_output_alias={ {}: (0, {}, may-alias) }"
    )
    assert sw.diff(donating, quarter()).select("tensor", "change").rows() == [("w", "undonated")]


def test_a_baseline_never_replaces_a_model():
    with pytest.raises(FileExistsError):
        sw.baseline(write("m.txt", lowered()), "m.txt")


@pytest.mark.parametrize(
    "words",
    [
        ["check", SHARDED, "--allow-copies", "2"],
        ["report", SHARDED, "--mesh", "a=2,a=4"],
        ["show", "P('x')", "--shape", "8", "--mesh", "a=2"],
    ],
)
def test_options_that_cannot_be_meant_are_a_wrong_call(words):
    assert run(words) == 2

"""The report for people: a summary, then about a screen for each model."""

from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any

import polars as pl

from shardwire.analysis.inventory import Inventory
from shardwire.analysis.schemas import SCHEMAS
from shardwire.analysis.tensors import STORED_ROLES
from shardwire.cli.output import columns, line
from shardwire.cli.summary import KINDS, WEIGHT, print_summary
from shardwire.placement.wording import number_ranges, slice_text
from shardwire.sources.names import path_text
from shardwire.text import byte_size, counted

_SUMMARY_FROM, _MOST_IN_FULL, _HEAVIEST = 3, 10, 3  # models
_TOP, _TOP_OF_SEVERAL, _DEVICE_ROWS = 5, 3, 4  # rows; configurations share their model's screen
_PLUMBING_OPS = ["NoOp", "_Arg", "_Retval", "_DeviceArg"]

Rows = Callable[[str], pl.DataFrame]  # a table's name, to its rows for one model


def print_report(inventory: Inventory, top: int | None, shows_all: bool) -> None:
    files, totals = inventory.files(), inventory._table("totals")
    shown = read = files.filter(status="ok")
    if len(read) >= _SUMMARY_FROM:
        print_summary(inventory, shows_all)
    if len(read) > _MOST_IN_FULL and not shows_all:
        ranked = read.join(totals.group_by("file").agg(weight=WEIGHT.max()), "file", "left", maintain_order="left")
        shown = ranked.sort("weight", descending=True, nulls_last=True, maintain_order=True).head(_HEAVIEST)

    @cache
    def by_file(table: str) -> dict[Any, pl.DataFrame]:
        is_shown = pl.col("file").is_in(shown["file"].implode())
        parts = [inventory._table(table)] if table == "totals" else inventory._in_steps(table)
        return pl.concat(part.filter(is_shown) for part in parts).partition_by("file", as_dict=True)

    def rows_of(path: str, table: str) -> pl.DataFrame:
        return by_file(table).get((path,), pl.DataFrame(schema=SCHEMAS[table]))

    with_others = {path_text(file.path) for file in inventory._files if file.has_other_phases}
    for file in shown.iter_rows(named=True):
        line(file["file"], bold=True, fg="cyan")
        line(f"  {_describe(file, file['file'] in with_others)}")
        _print_model(inventory, file["kind"], partial(rows_of, file["file"]), top)
        line()
    if len(shown) < len(read):
        line(f"Those are the {len(shown)} heaviest of {len(read):,} models. For others, name a file or use --all.")
    if len(totals):
        line("Bytes count weights and parameters. Outputs, temporaries and padding are extra.", dim=True)
        line("Imbalance is the most that a device holds, over the mean.", dim=True)
    if skipped := len(files.filter(status="skipped")):
        line(f"{counted(skipped, 'file')} skipped: `--table files` says why.", dim=True)
    print_unread(inventory)
    for path, detail in files.filter(status="error").select("file", "detail").rows():
        line(f"Cannot read {path}: {detail}", fg="red")


def unread_remarks(inventory: Inventory) -> Iterator[str]:
    for kind in KINDS:
        if files := [file for file in inventory._unread() if file.kind == kind]:
            yield f"Skipped {files[0].path}{f' and {len(files) - 1:,} more' * (len(files) > 1)}: {files[0].detail}"


def print_unread(inventory: Inventory) -> None:
    for text in unread_remarks(inventory):
        line(text, fg="yellow")


def _describe(file: dict[str, Any], has_other_phases: bool) -> str:
    words = [KINDS[file["kind"]]]
    if file["kind"] == "hlo":
        phase = "global phase (before partitioning)" if file["phase"] == "global" else "partitioned phase"
        words = [f"{words[0]} {file['module']}", phase]
    return ", ".join(words + ["other dumps skipped"] * has_other_phases + [file["detail"]] * bool(file["detail"]))


def _print_model(inventory: Inventory, kind: str, of_file: Rows, top: int | None) -> None:
    if kind == "clusters":
        _print_clusters(of_file("clustering"), of_file("clusters"), top or _TOP)
        return
    totals = of_file("totals")
    for model in totals.iter_rows(named=True):
        _print_configuration(inventory, model, of_file, top or (_TOP if len(totals) == 1 else _TOP_OF_SEVERAL))
    if kind == "hlo":
        _print_collectives(of_file("collectives"))
        if splits := len(of_file("splits")):
            line(f"  {counted(splits, 'split config')} across memories: see `--table splits`")


def _print_configuration(inventory: Inventory, model: dict[str, Any], of_file: Rows, top: int) -> None:
    def rows_of(table: str) -> pl.DataFrame:
        return of_file(table).filter(pl.col("configuration").eq_missing(model["configuration"]))

    line()
    name = f"Configuration {model['configuration']}: bytes" if model["configuration"] is not None else "Bytes"
    devices = counted(model["devices"], "device") if model["devices"] else "number of devices unknown"
    imbalance = f", imbalance {model['imbalance']:.2f}x" if model["imbalance"] else ""
    line(f"  {name} per device, {devices}{imbalance}", bold=True)
    _print_devices(rows_of("memory"), model["most"])
    tensors = rows_of("tensors")
    _print_left_out(model, len(tensors.filter(placement="invalid")))
    stored = tensors.filter(pl.col("role").is_in(STORED_ROLES))
    largest = _largest(stored if len(stored) else tensors, "global_bytes", top)
    _print_tensors(inventory, "Largest tensors", largest, "shard_bytes", "a device")
    copied = _largest(rows_of("replicated"), "redundant_bytes", top)
    _print_tensors(inventory, "Largest replicated", copied, "redundant_bytes", "redundant")
    _print_reshards(rows_of("reshards"), top)
    _print_stages(rows_of("stages"), 2 * top)


def _largest(table: pl.DataFrame, column: str, count: int) -> pl.DataFrame:
    return table.sort(column, descending=True, nulls_last=True, maintain_order=True).head(count)


def _print_list(title: str, heading: list[str], rows: list[list[str]], right: list[int], **options: Any) -> None:
    if rows:
        columns([[f"  {name}", *rest] for name, *rest in rows], [title, *heading], right, wraps=True, **options)


def _print_devices(memory: pl.DataFrame, most: int | None) -> None:
    sizes = memory["weight_bytes"].unique()
    as_shown = pl.col("weight_bytes").replace_strict(sizes, list(map(byte_size, sizes)), return_dtype=pl.String)
    levels = memory.group_by(as_shown.alias("level")).agg(pl.col("weight_bytes").max(), "device").drop("level")
    levels = levels.sort("weight_bytes", descending=True)
    is_cut = len(levels) > _DEVICE_ROWS
    rows = [
        [
            "each device" if devices == [None] else f"device{'s' * (len(devices) > 1)} {number_ranges(devices, 4)}",
            byte_size(size),
            "█" * round(20 * (size or 0) / (most or 1)),
        ]
        for size, devices in (levels[[*range(_DEVICE_ROWS - 2), -1]] if is_cut else levels).rows()
    ]
    columns([*rows[:-1], *[["…", "", ""]] * is_cut, rows[-1]], right=[1], indent=4)


def _print_left_out(model: dict[str, Any], invalid: int) -> None:
    bare, unknown = model["unannotated_tensors"], model["unknown_tensors"]
    line(f"    weights and parameters: {model['tensors']:,}, with {bare:,} unannotated and {unknown:,} unknown")
    if model["unannotated_bytes"] != 0:
        line(f"    unannotated: at most {byte_size(model['unannotated_bytes'])} more on each device")
    if unknown:
        line("    unknown: not counted; `shardwire check` says why, and --dim binds sizes")
    if invalid:
        line(f"    {counted(invalid, 'invalid annotation')}: run `shardwire check`", fg="red")


def _print_tensors(inventory: Inventory, title: str, table: pl.DataFrame, extra: str, extra_name: str) -> None:
    rows = [
        [
            row["tensor"],
            (row["dtype"] or "") + slice_text(None, row["shape"]),
            byte_size(row["global_bytes"]),
            "" if row[extra] is None else byte_size(row[extra]),
            inventory.placement(row["tensor_id"]).description,
        ]
        for row in table.iter_rows(named=True)
    ]
    _print_list(title, ["shape", "size", extra_name, "placement"], rows, [2, 3], optional=[1])


def _sum(sizes: list[int | None]) -> str:
    known = [size for size in sizes if size is not None]
    return byte_size(sum(known) if known else None) + "+" * (0 < len(known) < len(sizes))


def _print_collectives(collectives: pl.DataFrame) -> None:
    kinds = collectives.group_by("opcode").agg("result_bytes", "group_size").sort("opcode")
    rows = [
        [opcode, f"{len(sizes):,}", _sum(sizes), ", ".join(map(str, sorted(set(filter(None, groups)))))]
        for opcode, sizes, groups in kinds.rows()
    ]
    _print_list("Collectives", ["count", "results", "group sizes"], rows, [1, 2])
    if rows:
        line("    an asynchronous pair counts once, and so does a loop body", dim=True)


def _print_reshards(reshards: pl.DataFrame, top: int) -> None:
    largest = _largest(reshards, "moved_bytes", top).select("tensor", "moved_bytes", "producer", "consumer")
    rows = [[tensor, byte_size(size), f"{start} -> {end}"] for tensor, size, start, end in largest.rows()]
    _print_list(f"Reshards: {len(reshards):,}, {_sum(reshards['moved_bytes'].to_list())}", ["moved", "edge"], rows, [1])


def _print_stages(stages: pl.DataFrame, most: int) -> None:
    if stages["pipeline_stage"].count():
        rows = [
            ["no stage" if stage is None else f"stage {stage}", f"{nodes:,}", byte_size(size)]
            for stage, nodes, size in stages.select("pipeline_stage", "nodes", "weight_bytes").head(most).rows()
        ]
        more = [[f"… {len(stages) - most:,} more", "", ""]] * (len(stages) > most)
        _print_list("Pipeline stages", ["nodes", "weights"], rows + more, [1, 2])


def _ops(histogram: list[dict[str, Any]] | None) -> str:
    ranked = sorted(histogram or [], key=lambda entry: -entry["count"])
    return ", ".join([*(f"{entry['op']} {entry['count']:,}" for entry in ranked[:3]), *["…"] * (len(ranked) > 3)])


def _print_clusters(graphs: pl.DataFrame, clusters: pl.DataFrame, top: int) -> None:
    inside, outside = int(graphs["clustered_nodes"].sum()), int(graphs["unclustered_nodes"].sum())
    line()
    coverage = f"{inside:,} of {inside + outside:,} nodes ({inside / (inside + outside or 1):.0%})"
    line(
        f"  Coverage: {coverage} in {counted(len(clusters), 'cluster')}, over {counted(len(graphs), 'graph')}",
        bold=True,
    )
    entries = graphs["unclustered_op_histogram"].explode(empty_as_null=False).drop_nulls().struct.unnest()
    if len(entries):
        left = entries.filter(~pl.col("op").is_in(_PLUMBING_OPS)).group_by("op").sum().sort("op")
        line(f"    {inside / (inside + int(left['count'].sum()) or 1):.0%} without arguments, results and no-ops")
        line(f"    unclustered: {_ops(left.to_dicts()) or 'nothing else'}")
    largest = _largest(clusters, "size", top).select("name", "graph", "size", "op_histogram")
    rows = [[name, str(graph), f"{size:,}", _ops(ops)] for name, graph, size, ops in largest.rows()]
    _print_list("Largest clusters", ["graph", "nodes", "commonest ops"], rows, [1, 2])

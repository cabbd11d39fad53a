"""The report for people: a summary, then about a screen for each model."""

import os
from collections.abc import Callable
from functools import cache
from typing import Any

import polars as pl

from shardwire.analysis.inventory import Inventory
from shardwire.cli.output import columns, line
from shardwire.placement.wording import number_ranges, slice_text
from shardwire.sources.names import path_text
from shardwire.text import byte_size, clipped, counted

_MODELS_IN_FULL, _SUMMARY_ROWS, _DEVICE_ROWS, _NAME_WIDTH = 8, 20, 4, 48
_KINDS = {"onnx": "ONNX model", "hlo": "HLO module", "clusters": "TensorFlow clustering"}

Rows = Callable[[str], pl.DataFrame]  # a table's name, to its rows for one model


def print_report(inventory: Inventory, top: int, shows_all: bool) -> None:
    files, sums = inventory.files(), inventory._table("totals")
    read = files.filter(pl.col("status") == "ok")
    if len(read) > _MODELS_IN_FULL:
        _print_summary(files, sums, inventory.clustering(), shows_all)
    shown = read
    if len(read) > _MODELS_IN_FULL and not shows_all:
        heaviest = sums.group_by("file").agg((pl.col("most") + pl.col("unannotated_bytes").cast(pl.Float64)).max())
        ranked = read.join(heaviest, on="file", how="left", maintain_order="left")
        shown = ranked.sort("most", descending=True, nulls_last=True, maintain_order=True).head(3)

    @cache
    def by_file(table: str) -> tuple[pl.DataFrame, dict[Any, pl.DataFrame]]:
        rows = sums if table == "totals" else getattr(inventory, table)()
        return rows.clear(), rows.filter(pl.col("file").is_in(shown["file"].implode())).partition_by(
            "file", as_dict=True
        )

    with_others = {path_text(file.path) for file in inventory._files if file.has_other_phases}
    for file in shown.iter_rows(named=True):

        def rows_of(table: str, path: str = file["file"]) -> pl.DataFrame:
            return by_file(table)[1].get((path,), by_file(table)[0])

        line(file["file"], bold=True)
        line(f"  {_describe(file, file['file'] in with_others)}")
        if file["kind"] == "clusters":
            _print_clusters(rows_of, top)
        for model in rows_of("totals").iter_rows(named=True):
            _print_configuration(inventory, model, rows_of, top)
        line()
    if len(shown) < len(read):
        line(f"Those are the {len(shown)} heaviest of {len(read):,} models. Name a file, or use --all, to see others.")
    if len(sums):
        line("Bytes are those of weights and parameters. Outputs, temporaries and padding come on top.", dim=True)
    print_unread(inventory)
    for path, detail in files.filter(pl.col("status") == "error").select("file", "detail").rows():
        line(f"Cannot read {path}: {detail}", fg="red")


def print_unread(inventory: Inventory) -> None:
    for kind in _KINDS:
        if files := [file for file in inventory._unread() if file.kind == kind]:
            line(
                f"Skipped {files[0].path}{f' and {len(files) - 1:,} more' * (len(files) > 1)}: {files[0].detail}",
                fg="yellow",
            )


def _print_summary(files: pl.DataFrame, sums: pl.DataFrame, clustering: pl.DataFrame, shows_all: bool) -> None:
    kinds = dict(files.filter(pl.col("status") == "ok").group_by("kind").len().rows())
    words = [counted(kinds[kind], name) for kind, name in _KINDS.items() if kind in kinds]
    words += [
        f"{count:,} {word}"
        for status, word in (("error", "broken"), ("skipped", "skipped"))
        if (count := (files["status"] == status).sum())
    ]
    line(f"Summary of {counted(len(files), 'file')}: {', '.join(words)}", bold=True)
    weight = pl.col("most") + pl.col("unannotated_bytes").cast(pl.Float64)
    ranked = sums.sort(weight, descending=True, maintain_order=True).head(len(sums) if shows_all else _SUMMARY_ROWS)
    common = os.path.dirname(os.path.commonprefix(files["file"].to_list()))  # noqa: RUF071 - paths may be mixed
    rows = [
        [
            clipped(model["file"][len(common) :].lstrip(os.sep), _NAME_WIDTH)
            + f" ({model['configuration']})" * bool(model["configuration"]),
            f"{model['devices'] or '?'}",
            byte_size(model["most"]),
            f"{model['imbalance']:.2f}x" if model["imbalance"] else "",
            f"{model['copied'] / (model['stored'] or 1):.0%}",
            byte_size(model["unannotated_bytes"]),
            f"{model['unknown_tensors']}",
        ]
        for model in ranked.iter_rows(named=True)
    ]
    if rows:
        columns(
            rows, ["model", "devices", "most held", "imbalance", "replicated", "unannotated", "unknown"], range(1, 7)
        )
    if len(rows) < len(sums):
        line(f"  … and {len(sums) - len(rows):,} lighter ones")
    if len(clustering):
        clusters = int(clustering["clusters"].sum())
        line(f"  TensorFlow: {counted(len(clustering), 'graph')}, {counted(clusters, 'cluster')}")
    line()


def _describe(file: dict[str, Any], has_other_phases: bool) -> str:
    words = [_KINDS[file["kind"]]]
    if file["kind"] == "hlo":
        when = "after" if file["phase"] == "partitioned" else "before"
        words = [f"{words[0]} {file['module']}", f"{file['phase']} phase ({when} partitioning)"]
    return ", ".join(
        words + ["its other dumps are skipped"] * has_other_phases + [file["detail"]] * bool(file["detail"])
    )


def _print_configuration(inventory: Inventory, model: dict[str, Any], of_file: Rows, top: int) -> None:
    def rows_of(table: str) -> pl.DataFrame:
        return of_file(table).filter(pl.col("configuration").eq_missing(model["configuration"]))

    line()
    name = f"Configuration {model['configuration']}: bytes" if model["configuration"] is not None else "Bytes"
    devices = counted(model["devices"], "device") if model["devices"] else "number of devices unknown"
    imbalance = f", imbalance {model['imbalance']:.2f}x (most over mean)" if model["imbalance"] else ""
    line(f"  {name} per device, {devices}{imbalance}", bold=True)
    _print_devices(rows_of("memory"), model["most"])
    tensors = rows_of("tensors")
    invalid = int((tensors["placement"] == "invalid").sum())
    left_out = [
        f"{model['unannotated_tensors']:,} unannotated"
        + f" (up to {byte_size(model['unannotated_bytes'])} more on each)" * (model["unannotated_bytes"] != 0),
        f"{model['unknown_tensors']:,} unknown"
        + " (see --dim, and `shardwire check`)" * bool(model["unknown_tensors"]),
    ]
    line(f"    of {model['tensors']:,} weights and parameters: {', '.join(left_out)}")
    if invalid:
        line(f"    {counted(invalid, 'annotation')} invalid: run `shardwire check`", fg="red")

    stored = tensors.filter(pl.col("role").is_in(["weight", "parameter"]))
    largest = (stored if len(stored) else tensors).sort(
        "global_bytes", descending=True, nulls_last=True, maintain_order=True
    )
    _print_tensors(inventory, "Largest tensors", largest.head(top), "shard_bytes", "a device")
    _print_tensors(inventory, "Largest replicated", rows_of("replicated").head(top), "redundant_bytes", "redundant")
    _print_collectives(of_file("collectives"))
    _print_flow(rows_of("reshards"), rows_of("stages"), top)
    if splits := len(of_file("splits")):
        line(f"  {counted(splits, 'split config')} across memories: see --table splits")


def _print_devices(memory: pl.DataFrame, most: int | None) -> None:
    levels = memory.group_by("weight_bytes").agg("device").sort("weight_bytes", descending=True)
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


def _print_tensors(inventory: Inventory, title: str, table: pl.DataFrame, extra: str, extra_name: str) -> None:
    rows = [
        [
            f"  {clipped(row['tensor'], _NAME_WIDTH)}",
            (row["dtype"] or "") + slice_text(None, row["shape"]),
            byte_size(row["global_bytes"]),
            "" if row[extra] is None else byte_size(row[extra]),
            inventory.placement(row["tensor_id"]).description,
        ]
        for row in table.iter_rows(named=True)
    ]
    if rows:
        columns(rows, [title, "shape", "size", extra_name, "placement"], [2, 3])


def _sum(sizes: list[int | None]) -> str:
    known = [size for size in sizes if size is not None]
    return byte_size(sum(known) if known else None) + "+" * (0 < len(known) < len(sizes))


def _print_collectives(collectives: pl.DataFrame) -> None:
    kinds = collectives.group_by("opcode").agg("result_bytes", "group_size").sort("opcode")
    rows = [
        [f"  {opcode}", f"{len(sizes):,}", _sum(sizes), ", ".join(map(str, sorted(set(filter(None, groups)))))]
        for opcode, sizes, groups in kinds.rows()
    ]
    if rows:
        columns(rows, ["Collectives (a loop's body counts once)", "count", "results", "group sizes"], [1, 2])


def _print_flow(reshards: pl.DataFrame, stages: pl.DataFrame, top: int) -> None:
    largest = reshards.sort("moved_bytes", descending=True, nulls_last=True, maintain_order=True).head(top)
    rows = [
        [f"  {clipped(tensor, _NAME_WIDTH)}", byte_size(size), f"{clipped(producer, 30)} -> {clipped(consumer, 30)}"]
        for tensor, size, producer, consumer in largest.select("tensor", "moved_bytes", "producer", "consumer").rows()
    ]
    if rows:
        columns(
            rows,
            [f"Reshards ({len(reshards):,}, {_sum(reshards['moved_bytes'].to_list())} in all)", "moved", "edge"],
            [1],
        )
    if stages["pipeline_stage"].count():
        words = [
            f"{'none' if stage is None else stage}: {counted(nodes, 'node')}, {byte_size(size)}"
            for stage, nodes, size in stages.select("pipeline_stage", "nodes", "weight_bytes").head(2 * top).rows()
        ]
        line(f"  Pipeline stages  {'; '.join(words)}{'; …' * (len(stages) > len(words))}")


def _ops(histogram: list[dict[str, Any]] | None) -> str:
    ranked = sorted(histogram or [], key=lambda entry: -entry["count"])
    return ", ".join([*(f"{entry['op']} {entry['count']}" for entry in ranked[:4]), *["…"] * (len(ranked) > 4)])


def _print_clusters(rows_of: Rows, top: int) -> None:
    graphs, clusters = rows_of("clustering"), rows_of("clusters")
    inside, outside = int(graphs["clustered_nodes"].sum()), int(graphs["unclustered_nodes"].sum())
    line()
    coverage = f"{inside:,} of {inside + outside:,} nodes ({inside / (inside + outside or 1):.0%})"
    line(
        f"  Coverage: {coverage} in {counted(len(clusters), 'cluster')}, over {counted(len(graphs), 'graph')}",
        bold=True,
    )
    entries = graphs["unclustered_op_histogram"].explode(empty_as_null=False).drop_nulls().struct.unnest()
    left = (
        entries.filter(~pl.col("op").is_in(["NoOp", "_Arg", "_Retval", "_DeviceArg"])).group_by("op").sum().sort("op")
    )
    if len(entries):
        share = inside / (inside + int(left["count"].sum()) or 1)
        left_out = _ops(left.to_dicts()) or "nothing else"
        line(f"    {share:.0%} without arguments, results and no-ops. Left out: {left_out}")
    largest = (
        clusters.sort("size", descending=True, maintain_order=True)
        .head(top)
        .select("name", "graph", "size", "op_histogram")
    )
    rows = [
        [f"  {clipped(name, _NAME_WIDTH)}", str(graph), f"{size:,}", _ops(ops)]
        for name, graph, size, ops in largest.rows()
    ]
    if rows:
        columns(rows, ["Largest clusters", "graph", "nodes", "commonest ops"], [1, 2])

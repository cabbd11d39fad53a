"""Gates that hold each model's totals against a limit."""

from typing import Any

import polars as pl

from shardwire.analysis.findings import FINDINGS
from shardwire.analysis.scan_result import ScanResult
from shardwire.analysis.totals import TOTALS
from shardwire.sharding.rules import CommonRule
from shardwire.text import byte_size, counted, path_text


def failed_gates(
    result: ScanResult, max_replicated_percent: float | None, max_device_bytes: int | None
) -> pl.DataFrame:
    """Findings. What is unannotated may be on every device, so it counts in full; what is unknown fails."""
    gates = {
        "max-device-bytes": (_over_device_bytes, max_device_bytes),
        "max-replicated-percent": (_over_replicated_percent, max_replicated_percent),
    }
    found: list[dict[str, Any]] = []
    for rule, (excess, limit) in gates.items():
        if limit is None:
            continue
        models = result.table(TOTALS).rows(named=True)
        messages = (_unknown(model) or excess(model, limit) for model in models)
        found += [
            {**model, "rule": rule, "message": text} for model, text in zip(models, messages, strict=True) if text
        ]
        if not models and not result.unread:
            found.append({"rule": rule, "message": "no model with weights was read; check the paths"})
    if any(limit is not None for _, limit in gates.values()):
        found += [
            {"file": path_text(file.path), "rule": CommonRule.BROKEN_FILE.label, "message": file.detail}
            for file in result.unread
        ]
    return pl.DataFrame(found, FINDINGS.schema).with_columns(severity=pl.lit("error"))


def _unknown(model: dict[str, Any]) -> str | None:
    if model["unknown_tensors"]:
        tensors = counted(model["unknown_tensors"], "tensor")
        advice = "mend invalid annotations, list missing devices, and bind symbolic sizes with --dim"
        return f"the bytes per device of {tensors} are not known, so the limit cannot be checked; {advice}"
    return "a device holds 2^63 bytes or more; check the shapes" if model["overflows"] else None


def _over_device_bytes(model: dict[str, Any], limit: float) -> str | None:
    needed = model["most"] + model["unannotated_bytes"]
    if needed <= limit:
        return None
    held = f"a device holds {needed:,} bytes{_unannotated(model)}"
    return f"{held}, over the limit of {limit:,}; split the largest tensors further"


def _over_replicated_percent(model: dict[str, Any], limit: float) -> str | None:
    percent = 100 * (model["copied"] + model["unannotated_bytes"] * (model["devices"] != 1)) / (model["stored"] or 1)
    if percent <= limit:
        return None
    held = f"{percent:.4g}% of the weights' bytes are held more than once{_unannotated(model)}"
    return f"{held}, over the limit of {limit:g}%; split the largest replicated tensors"


def _unannotated(model: dict[str, Any]) -> str:
    size = model["unannotated_bytes"]
    return f" (counting {byte_size(size)} that is unannotated)" if size else ""

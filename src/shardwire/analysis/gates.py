"""Gates that hold each model's totals against a limit."""

from typing import Any, NamedTuple

import polars as pl

from shardwire.analysis.findings import FINDINGS
from shardwire.analysis.scan_result import ScanResult
from shardwire.analysis.summary import SUMMARY, is_program
from shardwire.analysis.totals import TOTALS, totals_allowing
from shardwire.formats.baseline import Baselines
from shardwire.sharding.rules import CommonRule
from shardwire.text import byte_size, counted, path_text


class Limits(NamedTuple):
    max_device_bytes: int | None = None
    max_weight_bytes: int | None = None
    max_sent_bytes: int | None = None
    max_replicated_percent: float | None = None
    allow_copies: int | list[str] = 1  # how many, or over which mesh axes


def failed_gates(result: ScanResult, limits: Limits) -> pl.DataFrame:
    """Findings. What is unannotated may be on every device, so it counts in full; what is unknown fails."""
    gates = {
        "max-device-bytes": (_over_device_bytes, limits.max_device_bytes),
        "max-weight-bytes": (_over_weight_bytes, limits.max_weight_bytes),
        "max-sent-bytes": (_over_sent_bytes, limits.max_sent_bytes),
        "max-replicated-percent": (_over_replicated_percent, limits.max_replicated_percent),
    }
    given = {rule: (excess, limit) for rule, (excess, limit) in gates.items() if limit is not None}
    models = _models(result, limits.allow_copies) if given else []
    found: list[dict[str, Any]] = []
    for rule, (excess, limit) in given.items():
        found += [{**model, "rule": rule, "message": text} for model in models if (text := excess(model, limit))]
        if not models and not result.unread:
            found.append({"rule": rule, "message": "no model with weights was read; check the paths"})
        elif excess is _over_sent_bytes and not any(model["is_program"] for model in models):
            found.append({"rule": rule, "message": "no program was read, and other models do not tell what they send"})
    for file in result.unread if given else ():
        found.append({"file": path_text(file.path), "rule": CommonRule.BROKEN_FILE.label, "message": file.detail})
    for file in (file for each in result.groups if given and isinstance(each, Baselines) for file in each.files):
        message = "a baseline serves only diff: give the files that it was made from"
        found.append({"file": path_text(file.path), "rule": next(iter(given)), "message": message})
    return pl.DataFrame(found, FINDINGS.schema).with_columns(severity=pl.lit("error"))


def _models(result: ScanResult, allowed: int | list[str]) -> list[dict[str, Any]]:
    summary = result.table(SUMMARY).select("total_bytes", "sent_bytes", is_program=is_program())
    totals = result.table(TOTALS) if allowed == 1 else result.query(totals_allowing(allowed))
    return totals.hstack(summary).rows(named=True)


def _unknown_weights(model: dict[str, Any]) -> str | None:
    if model["unknown_tensors"]:
        tensors = counted(model["unknown_tensors"], "tensor")
        advice = "mend invalid annotations, list missing devices, and bind symbolic sizes with --dim"
        return f"the bytes per device of {tensors} are not known, so the limit cannot be checked; {advice}"
    return "a device holds 2^63 bytes or more; check the shapes" if model["overflows"] else None


def _over_device_bytes(model: dict[str, Any], limit: float) -> str | None:
    if not model["is_program"]:
        return _over_weight_bytes(model, limit)
    if (needed := model["total_bytes"]) is None:
        advice = "give the whole dump folder of the compiled program, or limit only its weights with --max-weight-bytes"
        return f"the memory that it needs is not known without its buffer assignment; {advice}"
    return (
        f"a device needs {_beyond(needed, limit)}; `shardwire report` shows what fills it" if needed > limit else None
    )


def _over_sent_bytes(model: dict[str, Any], limit: float) -> str | None:
    if not model["is_program"]:
        return None
    if (sent := model["sent_bytes"]) is None:
        return (
            "the bytes that it sends are not known: it is not compiled, or the data decides how often a collective runs"
        )
    return f"a device sends {_beyond(sent, limit)}; `shardwire report` shows over which axes" if sent > limit else None


def _beyond(size: int, limit: float) -> str:
    return f"{byte_size(size)} ({size:,} bytes), over the limit of {byte_size(int(limit))}"


def _over_weight_bytes(model: dict[str, Any], limit: float) -> str | None:
    if unknown := _unknown_weights(model):
        return unknown
    needed = model["most"] + model["unannotated_bytes"]
    if needed <= limit:
        return None
    held = f"a device holds {needed:,} bytes{_unannotated(model)}"
    return f"{held}, over the limit of {limit:,}; split the largest tensors further"


def _over_replicated_percent(model: dict[str, Any], limit: float) -> str | None:
    if unknown := _unknown_weights(model):
        return unknown
    if model["uncounted_tensors"]:
        advice = "give the dump folder or the lowered program, with its number of devices"
        return f"the copies of {counted(model['uncounted_tensors'], 'tensor')} are not known; {advice}"
    percent = 100 * (model["copied"] + model["unannotated_bytes"] * (model["devices"] != 1)) / (model["stored"] or 1)
    if percent <= limit:
        return None
    held = f"{percent:.4g}% of the weights' bytes are held more than once{_unannotated(model)}"
    return f"{held}, over the limit of {limit:g}%; split the largest replicated tensors"


def _unannotated(model: dict[str, Any]) -> str:
    size = model["unannotated_bytes"]
    return f" (counting {byte_size(size)} that is unannotated)" if size else ""

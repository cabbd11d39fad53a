"""Gates that hold each model's totals against a limit."""

import polars as pl

from shardwire.analysis.inventory import Inventory
from shardwire.analysis.schemas import SCHEMAS
from shardwire.sources.names import path_text
from shardwire.text import byte_size, counted


def failed_gates(
    inventory: Inventory, max_replicated_percent: float | None, max_device_bytes: int | None
) -> pl.DataFrame:
    """Findings. What is unannotated may be on every device, so it counts in full; what is unknown fails."""
    found = []
    is_gated = max_replicated_percent is not None or max_device_bytes is not None
    models = inventory._table("totals").rows(named=True) if is_gated else []
    for model in models:
        bare = model["unannotated_bytes"] or 0
        needed = (model["most"] or 0) + bare
        percent = 100 * (model["copied"] + bare * (model["devices"] != 1)) / (model["stored"] or 1)
        aside = f" ({byte_size(bare)} of it unannotated)" * bool(bare)
        for rule, limit, amount, message in [
            ("max-device-bytes", max_device_bytes, needed, f"a device holds {needed:,} bytes{aside}"),
            (
                "max-replicated-percent",
                max_replicated_percent,
                percent,
                f"{percent:.1f}% of the weights is replicated{aside}",
            ),
        ]:
            if limit is not None and (model["unknown_tensors"] or model["overflows"]):
                unknown = counted(model["unknown_tensors"], "tensor") if model["unknown_tensors"] else "a device"
                message = f"the bytes of {unknown} are not known, so the limit cannot be met; bind sizes with --dim"
            elif limit is not None and amount > limit:
                message = f"{message}, over the limit of {limit:,}; split the largest replicated tensors"
            else:
                continue
            found.append(
                {
                    **{name: model[name] for name in ("file", "configuration")},
                    "rule": rule,
                    "severity": "error",
                    "message": message,
                }
            )
    for file in inventory._unread() if is_gated else ():
        found.append({"file": path_text(file.path), "rule": "broken-file", "severity": "error", "message": file.detail})
    if is_gated and not models and not found:
        rule = "max-replicated-percent" if max_device_bytes is None else "max-device-bytes"
        found.append({"rule": rule, "severity": "error", "message": "no model with weights was read; check the paths"})
    return pl.DataFrame(found, SCHEMAS["findings"])

"""How often each computation runs in one call of its program."""

import numpy as np
import polars as pl

from shardwire.columns.arrays import NO_ROW, Array, offsets_of, positions_in_lists, rows_holding
from shardwire.columns.distinct import rows_matching
from shardwire.columns.inner import as_ragged, take
from shardwire.columns.records import spread
from shardwire.formats.xla.modules import Modules
from shardwire.frames import UNKNOWN, as_text

# The JSON may be escaped once more, and leaves out a count of 0.
_TRIP_COUNT = r'known_trip_count\\?"\s*:\s*(?<known>\{)\s*(?:\\?"n\\?"\s*:\s*\\?"?(?<count>[0-9]+)|\})'
_EXACT = 2.0**53


def runs_of(modules: Modules, instructions: Array) -> Array:
    """UNKNOWN where the data decides."""
    runs = _runs_by_computation(modules)[rows_holding(modules.computation_offsets, instructions)]
    return np.where(runs < _EXACT, runs, UNKNOWN).astype(np.int64)


def _runs_by_computation(modules: Modules) -> Array:
    """NaN if not known. A computation is counted once all its callers are."""
    caller, callee, factor = _calls(modules)
    count = len(modules.computations.values)
    calls_by_caller = as_ragged(np.arange(len(caller)), offsets_of(np.bincount(caller, minlength=count)))
    runs = np.zeros(count)
    runs[modules.entry] = 1
    callers_left = np.bincount(callee, minlength=count)
    ready = np.flatnonzero(callers_left == 0)
    while len(ready):
        calls = take(calls_by_caller, ready).values
        is_reached = runs[caller[calls]] != 0
        np.add.at(runs, callee[calls], np.where(is_reached, np.minimum(runs[caller[calls]] * factor[calls], _EXACT), 0))
        np.subtract.at(callers_left, callee[calls], 1)
        ready = np.unique(callee[calls][callers_left[callee[calls]] == 0])
    runs[callers_left > 0] = np.nan  # They call each other in a circle.
    return runs


def _calls(modules: Modules) -> tuple[Array, Array, Array]:
    """The calling and the called computation, and the runs of the one for each run of the other."""
    called = modules.instructions.lists("called_computation_ids")
    instruction, place = called.parents, positions_in_lists(called.offsets)
    known = modules.computations.parents, modules.computations.values["id"]
    callee = rows_matching((modules.module_of(instruction), called.values), known)
    opcode = as_text(take(modules.instructions["opcode"], instruction))

    factor = np.where((opcode == "conditional").to_numpy(), np.nan, 1.0)
    is_loop = (opcode == "while").to_numpy()
    factor[is_loop] = _trip_counts(modules, instruction[is_loop]) + place[is_loop]  # The condition runs once more.
    is_call = (callee != NO_ROW) & ~opcode.str.contains("-(done|update)$").to_numpy()
    return rows_holding(modules.computation_offsets, instruction[is_call]), callee[is_call], factor[is_call]


def _trip_counts(modules: Modules, loops: Array) -> Array:
    configs = take(modules.instructions.only("backend_config", "backend_config_payload"), loops)
    payload, payloads = configs["backend_config_payload"], modules.records.lists("payloads")
    module, number = modules.module_of(loops), payload["id"]
    is_listed = payload.present("id") & (number >= 0) & (number < payloads.lengths[module])
    listed = spread(take(payloads.values, (payloads.offsets[module] + number)[is_listed]), is_listed)
    text = as_text(configs["backend_config"]) + as_text(payload["value"]) + as_text(listed)
    found = text.str.extract_groups(_TRIP_COUNT).struct.unnest()
    counts = pl.when(pl.col("known").is_not_null()).then(pl.col("count").cast(pl.Float64).fill_null(0))
    return found.select(counts).to_series().to_numpy()

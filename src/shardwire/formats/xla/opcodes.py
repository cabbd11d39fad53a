"""The opcodes that move data between devices."""

WITH_GLOBAL_IDS = ("all-gather", "all-reduce", "collective-reduce", "reduce-scatter")  # They have that flag.
WITH_PAIRS = ("collective-permute", "send")
COLLECTIVES = (*WITH_GLOBAL_IDS, *WITH_PAIRS, "all-to-all", "collective-broadcast", "ragged-all-to-all")
START = "-start"
WITH_STARTS = [name + ending for name in COLLECTIVES for ending in ("", START)]
SEND_PAIRS = "_xla_send_recv_source_target_pairs"  # among a `send`'s frontend attributes

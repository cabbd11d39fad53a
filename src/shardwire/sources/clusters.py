"""Reads TensorFlow's clustering results, from binary summaries and from the log of `mark_for_compilation_pass`."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from shardwire.batch.core import Batch
from shardwire.columns import Records
from shardwire.columns.arrays import Array, offsets_of, positions_in_lists
from shardwire.sources import kinds
from shardwire.sources.loading import Group
from shardwire.sources.models import Models
from shardwire.sources.names import path_text


@dataclass
class ClusterModels(Models):
    summaries: Records
    file_id: Array  # by summary
    graph: Array
    is_log: bool


def read_clusters(group: Group) -> ClusterModels:
    batch: Batch = group.batch["summary"] if group.format is kinds.ACTIVITY else group.batch
    _, firsts, file_id = np.unique([file.number for file in group.files], return_index=True, return_inverse=True)
    files = [group.files[row] for row in firsts]
    summary = pl.DataFrame({"module": [path_text(file.relative_path) for file in files]})
    graph = positions_in_lists(offsets_of(np.bincount(file_id)))
    return ClusterModels(files, summary, batch._records, file_id, graph, group.format is kinds.LOG)

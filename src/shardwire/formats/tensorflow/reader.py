"""Reads summaries of clustering, whichever encoding they came in."""

from dataclasses import dataclass

import numpy as np

from shardwire.columns import Records
from shardwire.columns.arrays import Array, positions_in_groups
from shardwire.formats.declarations import Group, Options
from shardwire.formats.models import Models
from shardwire.formats.tensorflow.encodings import ACTIVITY, LOG


@dataclass(kw_only=True)
class ClusterModels(Models):
    summaries: Records
    file_id: Array  # by summary
    graph: Array  # by summary: its number within its file
    is_log: bool


def read_clusters(group: Group, options: Options) -> ClusterModels:
    _, firsts, file_id = np.unique([file.number for file in group.files], return_index=True, return_inverse=True)
    return ClusterModels(
        files=[group.files[row] for row in firsts],
        summaries=group.rows["summary"] if group.encoding is ACTIVITY else group.rows,
        file_id=file_id,
        graph=positions_in_groups(file_id),
        is_log=group.encoding is LOG,
    )

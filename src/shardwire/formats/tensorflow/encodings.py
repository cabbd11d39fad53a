"""The ways in which TensorFlow tells of its clusters."""

import re

from shardwire.formats.declarations import PROTO_SUFFIXES, Encoding
from shardwire.formats.tensorflow.containers import XlaAutoClusteringActivity
from shardwire.formats.tensorflow.log import summaries_in_log
from shardwire.protos.tensorflow import XlaAutoClusteringSummary
from shardwire.sources.signatures import COUNT, NAME, Expected, Signature

_SIZE = COUNT._replace(after=1, settles=True)
_OP = Expected(text=re.compile(rb"[A-Z_][\w>]*"))
_NUMBERED_CLUSTER = Expected(fields={1: Expected(text=re.compile(rb"cluster_\d\w*")), 2: _SIZE})
_CLUSTER_WITH_OPS = Expected(fields={1: NAME, 2: COUNT, 3: Expected(fields={1: _OP, 2: _SIZE})}, after=2, repeats=True)
# Any list of names and counts looks like a histogram. But a graph's source and sink are NoOps, and never in a cluster.
_UNCLUSTERED_OPS = Expected(fields={1: _OP._replace(settling_text=b"NoOp"), 2: COUNT}, after=1, repeats=True)
_SUMMARIES: list[Signature] = [
    {1: COUNT, 2: COUNT, 3: cluster, 4: _UNCLUSTERED_OPS} for cluster in (_NUMBERED_CLUSTER, _CLUSTER_WITH_OPS)
]

SUMMARY = Encoding(
    suffixes=PROTO_SUFFIXES, promises=[".summary.pb"], signatures=_SUMMARIES, message=XlaAutoClusteringSummary
)
ACTIVITY = Encoding(
    suffixes=PROTO_SUFFIXES,
    promises=[".activity.pb"],
    signatures=[{1: COUNT, 2: COUNT, 3: Expected(fields=summary)} for summary in _SUMMARIES],
    message=XlaAutoClusteringActivity,
)
LOG = Encoding(
    searched_names=re.compile(r"\.(log|txt|out|err|info)\b|^std(err|out)|^[^.]*log[^.]*$"),
    load=summaries_in_log,
    message=XlaAutoClusteringSummary,
)

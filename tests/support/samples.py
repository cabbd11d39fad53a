"""A small model, module and log, with what they hold."""

from tests.support.models import array, module, one_weight, tiled

MODEL = one_weight([8], [0, 1], [(0, 2)])
ONNX = MODEL.SerializeToString()
MODULE = module((array(8), tiled([2]))).SerializeToString()
PREFIX = "I0000 00:00:17.5    7889 mark_for_compilation_pass.cc:1693] "
BLOCK = """\
*** Clustering info for graph of size 9
 Built 2 clusters, size 6 / 9 (66.67%)
  cluster_0 4 / 9 (44.44%)
   MatMul: 3 instances
   Relu: 1 instances
  cluster_é 2 / 9 (22.22%)
   Mul: 2 instances
 Unclustered nodes: 3 / 9 (33.33%)
  NoOp: 2 instances
  _Arg: 1 instances""".splitlines()
LOG = "".join(f"{PREFIX}{line}\n" for line in BLOCK)
CLUSTERS = [
    (0, "cluster_0", 4, [{"op": "MatMul", "count": 3}, {"op": "Relu", "count": 1}]),
    (0, "cluster_é", 2, [{"op": "Mul", "count": 2}]),
]

NAMED = "721a120e0a050a017810020a050a017910021a040a0010011a021001"

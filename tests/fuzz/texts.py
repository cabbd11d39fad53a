"""HLO text, its companions, and StableHLO. A damaged file is read or refused, and its tables can all be made."""

from collections import Counter

from tests.fuzz.mutations import in_text
from tests.support.files import scan_quietly, tables_of
from tests.support.hlo_text import lowered
from tests.support.upb import DATA

FILES = {path.name.partition(".")[2]: path.read_text().splitlines() for path in sorted((DATA / "gpu_text").iterdir())}
STABLEHLO = """module @jit_f attributes {mhlo.num_partitions = 4 : i32, mhlo.num_replicas = 1 : i32} {
  sdy.mesh @mesh = <["a"=2, "b"=2]>
  func.func public @main(%arg0: tensor<16x8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"a"}, {}]>} loc("w"),
      %arg1: tensor<4xi1> {mhlo.sharding = "{devices=[4]<=[4]}", tf.aliasing_output = 0 : i32}) -> (tensor<4xi1>) {
    return %arg1 : tensor<4xi1>
  }
}"""
ALONE = [lowered().splitlines(), STABLEHLO.splitlines()]
DONORS = [line for lines in (*FILES.values(), *ALONE) for line in lines if line]


def _damaged(rng, lines):
    lines = lines.copy()
    for _ in range(rng.choice([1, 1, 2, 4])):
        at = rng.randrange(len(lines))
        if rng.random() < 0.15:
            lines[at] = rng.choice(["", rng.choice(DONORS)])
        else:
            lines[at] = in_text(rng, lines[at] or " ", DONORS)
    return lines


def run_round(rng, limit, folder):
    count = min(limit, 200)
    for number in range(count):
        texts = FILES if rng.random() < 0.5 else {"alone.txt": rng.choice(ALONE)}
        victim = rng.choice(list(texts))
        for name, lines in texts.items():
            text = "\n".join(_damaged(rng, lines) if name == victim else lines)
            (folder / f"module_{2 * number:04}.{number}_{name}").write_bytes(text.encode(errors="replace"))
    files = tables_of(scan_quietly(folder))["files"]
    assert files.filter(status="error")["detail"].null_count() == 0
    refused = min(len(files.filter(status="error")), count)
    return Counter(ok=count - refused, error=refused)

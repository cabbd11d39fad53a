"""One decoder's first 16 MB in a process: `python -m benchmarks.first_call FILE WHO PAUSE...`.

The file holds a pickled workload's name and payloads. There is a call after each pause, in seconds. Imports, and
loading the kernels on a few rows, come before.
"""

import pickle
import sys
import time
from pathlib import Path

import pyarrow as pa

import shardwire as sw
from benchmarks import inputs

FEW_ROWS = 10


def main(path, who, *pauses):
    name, payloads = pickle.loads(Path(path).read_bytes())
    cls = inputs.class_of(name)
    if who == "ptars":
        decode = inputs.handler(cls).array_to_record_batch
    else:
        decode = lambda column: sw.decode(cls, column, threads=1)  # noqa: E731
    column = pa.array(payloads)
    decode(column[:FEW_ROWS])
    for pause in map(float, pauses):
        time.sleep(pause)
        start = time.perf_counter()
        result = decode(column)
        print(time.perf_counter() - start)
        del result


if __name__ == "__main__":
    main(*sys.argv[1:])

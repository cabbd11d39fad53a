"""Every workload by its name."""

import functools

from benchmarks import everyday, shapes, workloads

NAMES = [*workloads.WORKLOADS, *everyday.WORKLOADS, *shapes.SHAPES]
SEED = 2027


@functools.cache
def workload(name):
    """Its payloads, and Google's class for them."""
    if name in shapes.SHAPES:
        return shapes.generate(name)
    return (everyday if name in everyday.WORKLOADS else workloads).generate(name, SEED)

"""Every workload by its name."""

import functools

import ptars

from benchmarks import everyday, shapes, workloads

NAMES = [*workloads.WORKLOADS, *everyday.WORKLOADS, *shapes.SHAPES]
SEED = 2027


@functools.cache
def workload(name):
    """Its payloads, and Google's class for them."""
    if name in shapes.SHAPES:
        return shapes.generate(name)
    return (everyday if name in everyday.WORKLOADS else workloads).generate(name, SEED)


def class_of(name):
    """Of one of the seven, without the wait for a whole workload."""
    return workloads.generate(name, SEED, megabytes=0.001)[1]


def handler(cls):
    return ptars.HandlerPool([cls.DESCRIPTOR.file]).get_for_message(cls.DESCRIPTOR)

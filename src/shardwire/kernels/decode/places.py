"""Finds where the occurrences of one field lie, for whoever changes them in place."""

from shardwire.kernels.decode.events import EVENT_SIZE, Event, set_event
from shardwire.kernels.decode.wire import copy_tail, read_field, read_group, source_of
from shardwire.kernels.jit import kernel
from shardwire.kernels.scratch import release, take
from shardwire.kernels.structs import Int64s, view
from shardwire.kernels.tables import GROUP_START, LENGTH, NO_FAULT, Job


@kernel
def find_places(address: int, starts: int, ends: int, count: int, number: int) -> None:
    """Leaves an `Event` among the results for each delimited occurrence, in some valid messages of the job's block."""
    job = view(Job, address)
    copy_tail(job)
    release(job.results)
    source = source_of(job)
    for row in range(count):
        start, end = view(Int64s, starts)[row], view(Int64s, ends)[row]
        while start < end:
            cause, tag, at, stop = read_field(source, start, end)
            if cause == NO_FAULT and tag & 7 == GROUP_START:
                cause, _, stop = read_group(job, tag, at, end, 0)
            if cause != NO_FAULT:
                break
            if tag == (number << 3) | LENGTH:
                set_event(view(Event, take(job.results, EVENT_SIZE)), row, start, at, stop)
            start = stop

"""Keeps, of the members of a oneof, the one that came last."""

from ctypes import sizeof

from shardwire.kernels.decode.contents import check_overwritten, file_taken
from shardwire.kernels.decode.events import (
    Bucket,
    append_event,
    drain,
    new_buckets,
)
from shardwire.kernels.jit import helper, inline
from shardwire.kernels.scratch import take_zeros
from shardwire.kernels.structs import Bytes, Int32, Struct, view
from shardwire.kernels.tables import (
    NONE,
    Field,
    Job,
    Type,
)


class _Race(Struct):
    """The members of a oneof in one row. Positions are counted from 1, so that 0 is none."""

    winner: Int32
    latest: Int32
    latest_loser: Int32


_RACE_SIZE = sizeof(_Race)


@inline
def may_have_several_members(job: Job, fields: Field, leader: int, buckets: Bucket, rows: int) -> bool:
    """Whether a row may have more than one member of the oneof."""
    members, place = 0, leader
    while place != NONE:
        members += buckets[place].count > 0 or buckets[place].present != 0
        place = fields[place].next_in_oneof
    if members < 2:
        return False
    seen, clash, place = view(Bytes, take_zeros(job.work, rows)), 0, leader
    while place != NONE:
        events, present = buckets[place].events, view(Bytes, buckets[place].present)
        for row in range(rows if buckets[place].present else 0):
            clash |= seen[row] & present[row]
            seen[row] |= present[row]
        for index in range(buckets[place].count):
            row = events[index].row
            clash |= seen[row]
            seen[row] = True
        place = fields[place].next_in_oneof
    return clash != 0


@helper
def settle_oneof(job: Job, parent: int, kind: Type, leader: int, buckets: Bucket, rows: int) -> None:
    """Keeps, of the member seen last, the occurrences that no other member follows."""
    fields = job.fields[kind.first_field]
    races, place = view(_Race, take_zeros(job.work, _RACE_SIZE * rows)), leader
    while place != NONE:
        file_taken(job, fields[place], buckets[place], rows)
        for index in range(buckets[place].count):
            event = buckets[place].events[index]
            race, position = races[event.row], event.start + 1
            if race.winner != place:
                race.latest_loser = max(race.latest_loser, min(race.latest, position))
            if position > race.latest:
                race.winner = place
                race.latest = position
        place = fields[place].next_in_oneof
    place = leader
    while place != NONE:
        dropped = new_buckets(job, 1)
        events, count = drain(buckets[place])
        for index in range(count):
            race = races[events[index].row]
            stays = race.winner == place and events[index].start >= race.latest_loser
            append_event(job, buckets[place] if stays else dropped, events[index])
        check_overwritten(job, parent, kind.first_field + place, dropped)
        place = fields[place].next_in_oneof

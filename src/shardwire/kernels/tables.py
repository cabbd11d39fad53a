"""The tables that Python and the kernels exchange."""

from ctypes import c_int32, c_int64, sizeof

from shardwire.kernels.structs import Int32, Int32s, Int64s, Struct

MAX_DEPTH = 100
MAX_VARINT = 10  # bytes
FIXED_PREFIX = 4  # the bytes of a frame's length, where that is no varint
MAX_MESSAGE_SIZE = 2**31 - 1

# Wire types.
VARINT, FIXED64, LENGTH, GROUP_START, GROUP_END, FIXED32 = range(6)

# What a field's values are. Those below TEXT are numbers.
SIGNED, UNSIGNED, ZIGZAG, BOOL, FLOAT, TEXT, BYTES, UNKNOWN, MESSAGE = range(9)

# Why a row is bad.
(
    NO_FAULT,
    NULL_ROW,
    TOO_LARGE,
    CUT_SHORT,
    LENGTH_OVERRUN,
    LONG_VARINT,
    BAD_TAG,
    BAD_WIRE_TYPE,
    BAD_LENGTH,
    STRAY_GROUP_END,
    OPEN_GROUP,
    TOO_DEEP,
    PARTIAL_ELEMENT,
    BAD_UTF8,
    BAD_HEADER,
) = range(15)

NONE = -1


SMALL_ENUMS = 63


class Field(Struct):
    number: int
    wire: int  # of one element
    tag: int  # the bytes of the tag with that wire type, as a little-endian word
    tag_size: int
    form: int
    width: int  # bytes per value in the column
    repeated: int
    packed: int
    tracks_presence: int
    required: int
    checks_utf8: int
    skipped: int  # not selected: stepped over, though it still clears its oneof
    next_in_oneof: int  # the next member's place among the type's fields, or NONE
    leads_oneof: int
    is_map: int
    is_extension: int  # text that is checked, and then counts as unknown
    child: int  # index of the message type
    enum_values: Int64s  # sorted; only for a closed enum
    enum_size: int
    small_enum_values: int  # a bit for each of those from 0 up to `SMALL_ENUMS`


class Type(Struct):
    """Its fields lie side by side in order of number. The last one collects unknown fields."""

    first_field: int
    field_count: int
    by_number: Int32s  # the place of the field with each small number, or NONE
    is_map_entry: int


DIRECT_NUMBERS = 256  # the length of `Type.by_number`


class Span(Struct):
    """The unread bytes of one message, as positions in the block."""

    at: Int32
    end: Int32


class Column(Struct):
    """One field of all the messages at one path. Only fields that occur have a column.

    Columns form a tree, stored breadth first with the root messages as its root:

    - a singular number has `data`, with one value per row;
    - everything else has `offsets`, which give each row a range of `count` items;
    - the items of a string are the bytes of `data`, and those of a list of numbers its values;
    - the items of a message field, singular or not, are the rows of its children;
    - the items of a list of strings are the rows of its only child, a string column.
    """

    parent: int
    field: int
    rows: int
    count: int
    width: int
    present: int  # address of one byte per row, or 0
    offsets: int  # address of rows + 1 int64s, or 0
    data: int
    first_child: int
    child_count: int
    depth: int
    discarded: int  # holds overwritten messages, which are checked but not kept
    spans: int  # while decoding: address of the messages that its children are still to be read from
    span_count: int
    objects: int  # while reading objects: address of those that its children are still to be read from
    owners: int  # address of each span's row as int32, where several spans merge into one row
    sink: int  # the rest says where `append` puts it
    filled_rows: int
    first_row: int
    first_item: int


class Fault(Struct):
    row: int
    offset: int
    cause: int
    column: int  # the messages in which it was found
    field: int  # or NONE
    declared: int  # for a length that does not fit
    available: int


class Region(Struct):
    """Scratch memory, handed out from low to high. `SLACK` usable bytes follow its end."""

    start: int
    next: int
    end: int
    wanted: int  # set when it ran out


SLACK = 128


class Job(Struct):
    """One thread's state while it works on one block of rows."""

    types: Type
    fields: Field  # the first stands for the root messages

    base: int  # the block's bytes
    size: int
    tail: int  # a padded copy of the block's end: see `wire.source_of`
    rows: Span
    row_count: int
    has_refused_rows: int  # such a row is empty, with minus the cause in `at`
    fetched: int  # how far the bytes after the block have been asked for
    staging: int  # where the payloads of a list are copied side by side

    # Small scratch, each for one use. `codec/workspace.py` has their sizes.
    group_stack: Int32s
    buffer: int  # a `cpython.Buffer`
    dict_cursor: int  # a `cpython.DictCursor`
    text_size: Int64s  # where CPython writes the size of a string
    memo: int  # objects that `objects.make` may use again

    results: Region
    work: Region  # emptied for each set of messages
    pending: Region
    table: Region  # of Column
    faults: Region  # of Fault
    filters_maps: int  # Until a map proves to need it, every entry is taken as it comes.
    doubts_maps: int
    root: int  # index of the root column
    fault_of_row: int  # address of each row's index in `faults` as int32, or 0 while all are good


COLUMN_SIZE, FAULT_SIZE, SPAN_SIZE = sizeof(Column), sizeof(Fault), sizeof(Span)
INT32_SIZE, INT64_SIZE = sizeof(c_int32), sizeof(c_int64)

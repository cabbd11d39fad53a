"""Products of sizes, in which a negative number is unknown. So is a result past int64, unless a factor is 0."""

from shardwire.kernels.jit import inline, kernel
from shardwire.kernels.machine import choose, high_product
from shardwire.kernels.structs import Int64s, view


@inline
def _times(one: int, other: int) -> int:
    product = one * other
    is_unknown = ((one | other | product) < 0) | (high_product(one, other) != 0)
    return choose(is_unknown & (one != 0) & (other != 0), -1, product)


@kernel
def multiply_pairs(target: int, ones: int, others: int, count: int) -> None:
    for index in range(count):
        view(Int64s, target)[index] = _times(view(Int64s, ones)[index], view(Int64s, others)[index])


@kernel
def multiply_lists(target: int, values: int, offsets: int, count: int) -> None:
    for row in range(count):
        product = 1
        for index in range(view(Int64s, offsets)[row], view(Int64s, offsets)[row + 1]):
            product = _times(product, view(Int64s, values)[index])
        view(Int64s, target)[row] = product

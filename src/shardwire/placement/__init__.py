"""One form for every kind of sharding: a grid over the tensor, and the devices in each of its cells."""

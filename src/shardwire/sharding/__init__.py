"""One form for every sharding: a grid of tiles over the tensor, and the partitions that hold each tile."""

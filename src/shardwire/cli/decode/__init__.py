"""`shardwire decode`: from files, through batches of a bounded size, to one table."""

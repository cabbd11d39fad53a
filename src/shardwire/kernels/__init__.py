"""Compiled loops. They know tables of integers and addresses, and no field by its name."""

from shardwire.kernels.assumptions import check_assumptions

check_assumptions()

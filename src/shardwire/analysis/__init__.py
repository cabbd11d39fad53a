"""Queries on what the readers made. Each takes one group of models and gives a table with `file_id`."""

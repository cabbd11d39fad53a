"""Writes the tables of any number of files as Parquet datasets, and keeps them up to date."""

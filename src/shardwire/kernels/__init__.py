"""Compiled loops. They know tables of integers and addresses, and no field by its name."""

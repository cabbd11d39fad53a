"""Oracles and input generators for the tests."""

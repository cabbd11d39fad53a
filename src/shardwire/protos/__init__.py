"""Declarations of message types."""

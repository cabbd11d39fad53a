"""Declarations of message types. Modules that start with an underscore are for the file readers."""

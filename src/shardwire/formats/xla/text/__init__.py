"""XLA's and JAX's text, turned into the messages that a proto would hold."""

"""XLA's modules, as JAX and other frameworks dump them."""

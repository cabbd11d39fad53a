"""The messages of one type in model files: `extract` takes them out, and `rewrite` puts them back."""

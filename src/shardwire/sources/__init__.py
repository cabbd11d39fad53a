"""Model files: finding them, telling their kinds apart, and reading each kind."""

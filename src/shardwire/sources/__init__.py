"""Where bytes come from: finding files, opening them, and looking at their start. It knows no format."""

"""Pictures. Each function returns a matplotlib figure and leaves pyplot's state alone."""

from shardwire.extras import require

require("matplotlib")

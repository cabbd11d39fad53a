"""Every rule, by its label."""

from shardwire.formats.registry import FORMATS
from shardwire.sharding.rules import CommonRule

_RULES = [*CommonRule, *(rule for each in FORMATS for rule in each.rules)]
SEVERITY_OF = {rule.label: rule.severity for rule in _RULES}
FATAL_RULES = {rule.label for rule in _RULES if rule.is_fatal}

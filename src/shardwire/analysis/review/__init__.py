"""What a change did: `diff`, baselines, and the limit on growth."""

"""On-chip memories for features and encoded weights."""

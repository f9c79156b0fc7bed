"""The fetch/store unit: features between bus beats and vectors."""

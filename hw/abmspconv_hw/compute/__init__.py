"""The arithmetic: from a feature vector to rounded outputs."""

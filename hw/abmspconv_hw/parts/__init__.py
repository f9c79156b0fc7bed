"""Small generic circuits that the blocks share."""

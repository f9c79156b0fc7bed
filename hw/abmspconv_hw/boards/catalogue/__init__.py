"""A file for each board, which defines `BOARD`."""

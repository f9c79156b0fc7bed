"""Whole designs for boards: the core, SDRAM and a serial link."""

"""The serial link: from two wires to the core's registers and memory."""

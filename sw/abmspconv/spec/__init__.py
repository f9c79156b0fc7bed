"""What the gateware and the host must agree on: parameters, formats and registers."""

# Vivado, out of context. Inside a design, aclk takes its period from the clock that drives it.
# Every port is synchronous to aclk, and there are no false or multicycle paths.
create_clock -name aclk -period 10.000 [get_ports aclk]

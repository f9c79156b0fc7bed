# Quartus and other SDC tools, for the core on its own. Set the period to that of your clock.
# Every port is synchronous to aclk, and there are no false or multicycle paths.
create_clock -name aclk -period 10.000 [get_ports aclk]

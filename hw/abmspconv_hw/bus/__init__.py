"""The shell that joins the accelerator to AXI: masters, registers, counters and run control."""

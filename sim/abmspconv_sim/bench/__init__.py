"""cocotb benches on the emitted Verilog: one runner, and the models that benches share."""

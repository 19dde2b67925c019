"""The built-in simulator: packets counted in the compiled code, and events for DMA, threads and HMX."""

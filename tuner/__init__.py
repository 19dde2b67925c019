"""An autotuner for Qualcomm Hexagon NPU kernels."""

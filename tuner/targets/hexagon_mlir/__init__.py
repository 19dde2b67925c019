"""The targets that compile with Qualcomm's Hexagon-MLIR: `device` and `hexagon-sim`."""

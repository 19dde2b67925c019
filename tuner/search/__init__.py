"""The search. It knows a space and an evaluator, and nothing of Hexagon."""

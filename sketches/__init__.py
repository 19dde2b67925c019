"""The sketch language, and the sketches that ship with the tuner."""

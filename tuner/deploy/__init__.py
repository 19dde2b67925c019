"""From the store to a deployment: the bundle, and picking a config from it in Python and in C."""

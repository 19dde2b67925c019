"""Runs jobs in processes that can be killed: on this machine, with or without Ray, or on a cluster."""

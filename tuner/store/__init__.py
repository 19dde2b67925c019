"""Every outcome, in one SQLite file in the results folder."""

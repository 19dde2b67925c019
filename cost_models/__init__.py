"""Models that predict which configs are worth timing."""

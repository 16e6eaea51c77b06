"""Can the model be believed? Backtests, rivals, scores and checks."""

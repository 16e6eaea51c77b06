"""Plots. Each function takes and returns a Matplotlib `Axes`."""

"""Every speed figure, from one command: `python -m benchmarks.speed`."""

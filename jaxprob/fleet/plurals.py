"""Counts in sentences."""


def counted(number: int, noun: str) -> str:
    """Such as "1 asset" and "2,000 assets"."""
    return f"{number:,} {noun}{'s' * (number != 1)}"

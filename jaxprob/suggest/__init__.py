"""The work of `jaxprob suggest`: from a TOML file and sheets of results to the next experiments."""

from jaxprob.suggest.advice import Advice, advise

__all__ = ["Advice", "advise"]

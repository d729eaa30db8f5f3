"""The exact likelihood of gaussian and lognormal outcomes."""

from longmix.likelihood.profiled.solution import Solution, solve

__all__ = ["Solution", "solve"]

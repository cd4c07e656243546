"""Random numbers. Item `n` of a seed's stream is the same wherever and however it is computed."""

from cubejit.ops.random.api import bernoulli, normal, uniform
from cubejit.ops.random.distributions import bernoulli_at, normal_at, uniform_at
from cubejit.ops.random.generator import philox

__all__ = ["bernoulli", "bernoulli_at", "normal", "normal_at", "philox", "uniform", "uniform_at"]

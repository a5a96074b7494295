"""A simulated food-delivery app, whose logs feed the demo, the tests and the benchmarks."""

from .logs import FileFormat, Simulation, simulate

__all__ = ["FileFormat", "Simulation", "simulate"]

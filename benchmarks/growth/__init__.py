"""Measures how the time and memory of the real commands grow, from the usual amount of work to ten times that."""

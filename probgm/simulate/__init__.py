"""Seeded simulators with known truth."""

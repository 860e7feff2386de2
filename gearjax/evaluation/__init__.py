"""Scoring trained networks: heads, tests and metrics."""

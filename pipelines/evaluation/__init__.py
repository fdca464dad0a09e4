"""Metrics, the angle sweep, comparisons and the report."""

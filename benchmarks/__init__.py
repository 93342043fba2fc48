"""Measurements of this runtime and its peers. Linux only. docs/benchmarks.md describes the method."""

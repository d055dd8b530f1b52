"""The paper's three benchmarks."""

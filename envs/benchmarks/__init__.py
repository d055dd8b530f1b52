"""The paper's three benchmarks, and users' own environments."""

"""Head-to-head runs, statistics, the operating point and the report."""

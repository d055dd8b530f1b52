"""Head-to-head runs, statistics, calibration and the report."""

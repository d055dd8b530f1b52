"""Agent logs in other tools' formats, read as trajectories."""

"""EoM: an economy of agents that bid for each step."""

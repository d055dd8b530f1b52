"""Records, the cost ledger, configuration, the model client and the episode loop."""

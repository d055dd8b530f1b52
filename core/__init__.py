"""Records, the cost ledger, configuration, the episode loop and the splits."""

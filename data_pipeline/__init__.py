"""The three labelling phases, and the rows that SFT trains on."""

"""`effort-router serve`: an OpenAI-compatible proxy that sets the level."""

"""The learned router: what it reads, what it predicts, and how that becomes a level."""

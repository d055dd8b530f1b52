"""Phase 2: replaying each step at every level."""

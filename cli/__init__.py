"""The commands and the order of the stages."""

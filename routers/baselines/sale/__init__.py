"""SALE: an auction of plans for each task."""

"""Environments, and the backbones that come with them."""

"""Comparing the arms of a live trial, from the proxy's logs."""

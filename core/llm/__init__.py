"""Calling models: the client, the call cache, the budget, prices and the judge."""

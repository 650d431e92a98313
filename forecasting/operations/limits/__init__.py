"""Feeder ratings: reading them, and the risk of exceeding them."""

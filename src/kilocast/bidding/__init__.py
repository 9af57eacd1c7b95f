"""Tariffs, the bids that cost least under them, and settlement."""

"""Forecasts from an echo state network, at any step and from any origin, with or without a calendar pattern."""

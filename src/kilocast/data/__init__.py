"""Readings and drivers on a regular grid, with their clock, calendar and units."""

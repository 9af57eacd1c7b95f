"""Many meters at once, and their portfolio."""

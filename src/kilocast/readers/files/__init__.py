"""From bytes to a table: containers, separators, sheets and headers."""

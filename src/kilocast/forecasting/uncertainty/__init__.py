"""From a point forecast to quantiles and scenarios."""

"""From a site to forecasts with quantiles, using only what was known at each gate."""

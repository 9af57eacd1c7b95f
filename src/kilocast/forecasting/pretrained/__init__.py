"""The network that is trained across sites: its inputs, its forward pass, and its calibration at a site."""

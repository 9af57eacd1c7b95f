"""Small neural networks: arrays in, arrays out. Nothing here knows of time or files."""

import lazy_loader

# The names are in __init__.pyi. Each is imported on first use, so that nobody waits for an unused library.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

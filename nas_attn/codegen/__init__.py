"""Writing Python that rebuilds a network without this package."""

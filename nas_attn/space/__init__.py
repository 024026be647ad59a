"""Search spaces: from a space file and a backbone's sites to architectures."""

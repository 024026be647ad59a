"""Object detectors. Exports copy the networks and their wrappers, so those import only torch and each other."""

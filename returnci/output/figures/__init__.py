"""Results as figures. Only looks rest on the numbers in this package."""

"""Fits in one netCDF file."""

"""Files, frames and arrays to aligned, checked and scaled arrays: the only place that validates data."""

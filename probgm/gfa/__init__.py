"""Group factor analysis."""

"""The search over starts, subgroups and lambdas, and its criteria."""

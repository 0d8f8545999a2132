"""From a solution or draws to networks, intervals and checks."""

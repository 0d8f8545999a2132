"""A fit of a user's own model as tables, plots, a report and a file."""

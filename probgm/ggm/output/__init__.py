"""A fit as tables, plots, a report, a file and a command."""

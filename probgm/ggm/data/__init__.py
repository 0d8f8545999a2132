"""A table and known labels to checked and scaled rows."""

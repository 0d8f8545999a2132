"""The command line. The numerical libraries are imported only once a command runs."""

from probgm.cli.commands import main

__all__ = ["main"]

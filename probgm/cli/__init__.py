"""The command line. The numerical libraries are imported only once a command runs."""

from probgm.cli.commands import main, program

__all__ = ["main", "program"]

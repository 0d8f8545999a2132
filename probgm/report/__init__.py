"""A fit as one self-contained HTML page."""

from probgm.report.write import describe, write_report

__all__ = ["describe", "write_report"]

"""What an audit found, in words, tables and pictures, and as one self-contained page."""

from vtlib.fleet.audit.report.findings import Findings

__all__ = ["Findings"]

"""An audit's findings as one self-contained page."""

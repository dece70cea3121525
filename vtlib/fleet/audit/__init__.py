"""The judge of an audit, and its report."""

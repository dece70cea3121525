"""Apply a mechanism to a file or a stream."""

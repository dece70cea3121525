"""Reading archives, text and tables as people save them. Knows nothing of roads or GPS."""

"""The smoother for mechanisms that state no likelihood: it learns their noise, memory included."""

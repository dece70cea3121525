"""Users' files to roads and fixes."""

"""Ways to obfuscate a location, and their guarantees."""

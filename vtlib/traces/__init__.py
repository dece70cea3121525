"""From raw GPS fixes to trips on the road network."""

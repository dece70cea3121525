"""VehiTrack's Phase 2 (section 3.3): what the network reads, and the network."""

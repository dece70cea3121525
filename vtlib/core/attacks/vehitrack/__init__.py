"""VehiTrack as attacks: Phase 1 is the Bayesian filter, and Phase 2 adds the BiLSTM."""

"""Inference in the hidden Markov model of driving, from reports' likelihoods to beliefs.

Start with forward_backward.py. The compiled passes are in forward.py and backward.py.
"""

"""TransProtect's predictor of the next location, fitted on a city's history.

The networks are in `vtlib.algorithms.next_location`. This folder feeds and trains them:

- `successors.py`: for each node, the nodes where a vehicle can be one slot later.
- `counts.py`: a smoothed Markov model over those successors.
- `shortlist.py`: the likeliest few, and the features of each slot.
- `scorer.py`: running and training the transformer, which corrects the Markov model.
- `model.py`: `Predictor`, which users fit, save and load.
"""

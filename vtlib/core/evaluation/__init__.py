"""Make reports, attack them and score them.

`evaluate` (evaluate.py) has each cell run (cell.py, through schedule.py and pool.py). What a cell
finds is a trial (trial.py), which is measured (measures.py, rows.py) for the table (results.py).
The other files judge, store and typeset that table.
"""

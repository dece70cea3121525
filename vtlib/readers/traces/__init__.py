"""Tables of GPS fixes: which column is which, and what its values mean.

read.py finds the files, and sources.py makes tables of them. reading.py takes each table through
header.py, for its layout, and rows.py, for its fixes. It then settles what needs all the tables:
times (times.py), vehicles (vehicle_column.py, vehicle_files.py) and poor fixes (quality.py).
"""

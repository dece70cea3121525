# TEMPORARY: these live in vtlib.algorithms.ragged.
from vtlib.algorithms.ragged import groups as groups
from vtlib.algorithms.ragged import grown as grown
from vtlib.algorithms.ragged import offsets_of as offsets_of
from vtlib.algorithms.ragged import owners as owners
from vtlib.algorithms.ragged import span as span
from vtlib.algorithms.ragged import take_rows as take_rows
from vtlib.algorithms.ragged import unsigned as unsigned

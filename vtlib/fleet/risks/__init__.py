"""The risks to places and identity, and the attacks that measure them.

`measure` is the entry. `trial` runs one mechanism and its attacks, and `cases` marks their answers
against the truth. `linking` comes first, and `places`, `homes` and `singling_out` use its links.
Each is fitted on `labelled` reports of history, and is then given the targets' `reports` alone.
"""

"""What a release is worth to someone who buys it for traffic or for demand.

`measure` is the entry, and the only place where a buyer's answer meets the targets' truth. The
buyers are in `traffic` and `demand`. Each is fitted on what history's vehicles sent, and is then
given the targets' `points` alone.
"""

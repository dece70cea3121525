"""The optimal Geo-Ind mechanism and the solver of its linear program."""

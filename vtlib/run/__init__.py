"""Parameters, papermill, output folders, the audit's report and the commands."""

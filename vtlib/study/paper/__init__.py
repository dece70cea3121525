"""The study of the paper: its experiments, tables, figures and scorecard."""

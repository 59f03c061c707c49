"""What the Snakefile asks of Python: the plan of a study, its stages and its failures."""

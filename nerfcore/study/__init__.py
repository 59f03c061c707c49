"""What the Snakefile asks of Python: the plan of a study, its stamps and its failures."""

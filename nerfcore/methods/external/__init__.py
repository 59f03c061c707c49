"""Someone else's method: a command, a finished file, or a folder of renders."""

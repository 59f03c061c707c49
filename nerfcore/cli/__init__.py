"""Argument parsing and display. Each command imports its stage when it runs, to start quickly."""

"""Poses that came with a capture, in each format that is read."""

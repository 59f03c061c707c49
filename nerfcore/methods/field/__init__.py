"""Radiance fields. Nothing here knows of files or ranks."""

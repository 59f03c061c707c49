"""Whether a result is fresh: what its record says it was made from, against today's.

A function named `why_...` returns the reason in words, or None if there is none.
"""

"""One training loop, and what connects each model family to it."""

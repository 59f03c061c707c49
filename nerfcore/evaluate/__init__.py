"""Rendering held-out views from a saved model, and scoring them."""

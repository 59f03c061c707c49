"""Methods: what is trained on a scene."""

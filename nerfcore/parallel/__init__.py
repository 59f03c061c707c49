"""The ways to scale: many ranks (DDP, Grendel), and many jobs (segments)."""

"""What a user takes away from a study."""

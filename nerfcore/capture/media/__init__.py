"""Photos and videos: their pixels and their tags."""

"""Making one model of those of a large scene's parts, with only a few of them in memory."""

"""From a folder of photos, with or without poses, to a posed scene."""

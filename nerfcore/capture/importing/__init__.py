"""The import stage, and what it gives every importer to work with."""

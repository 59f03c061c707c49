"""What is made from a finished model: exports, renders along a path, and the viewer."""

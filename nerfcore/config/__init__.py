"""The config model, its presets and the layout of the outputs. Loads nothing heavy."""

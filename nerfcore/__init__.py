"""Photos in, scored 3D reconstructions out.

The supported surface is the command line, the config and the output files. In Python it is what
``__all__`` lists here and in ``nerfcore.volume``; every other module is internal and may change.
"""

__all__ = ["__version__"]

__version__ = "0.1.0"

"""The hot operations: one signature each in interface.py, and the back ends behind it."""

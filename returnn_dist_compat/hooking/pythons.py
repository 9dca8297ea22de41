"""The Pythons that the package supports. setup.py and the tests read this table too."""

SUPPORTED = ("3.8", "3.9", "3.10", "3.11", "3.12", "3.13", "3.14", "3.15")

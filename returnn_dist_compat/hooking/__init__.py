"""The fixes as data, and what applies them. Nothing here knows what a fix does."""

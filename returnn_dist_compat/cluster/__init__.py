"""Launchers, the network, and the check before a group starts. Nothing here imports torch at import."""

"""What every other part builds on. Nothing here imports another part, or torch at import."""

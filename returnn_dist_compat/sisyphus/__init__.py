"""Sisyphus jobs and their folders. Nothing here imports torch, or Sisyphus at import."""

"""Hydra configuration: one file per command, one directory per group."""

"""Reliability of imputed metabolites, and similarity to the reference."""

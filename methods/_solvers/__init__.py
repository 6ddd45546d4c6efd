"""Numerical routines of the methods."""

"""The style, layout and export that all figures share.

Importing these modules does not import matplotlib: the functions that draw do.
"""

"""Splitting, preprocessing, tuning and scoring of classifiers, for `survival` and `classify`."""

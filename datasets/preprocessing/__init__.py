"""Units, detection limits, normalization, isotopes and name matching."""

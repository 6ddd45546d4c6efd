"""The statistical tests that several analyses use."""

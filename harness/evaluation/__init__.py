"""From stored fits to the result tables."""

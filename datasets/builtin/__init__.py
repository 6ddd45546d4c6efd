"""The public studies, and their download."""

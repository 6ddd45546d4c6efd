"""Planning, running and reusing fits."""

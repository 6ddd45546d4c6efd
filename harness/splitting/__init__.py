"""From a splitter's mask to a problem and its truth."""

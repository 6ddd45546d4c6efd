# A random forest, on ranks.
forest:
  _target_: metbench.methods.forest.Forest
  trees: 200 # more are slower and a little better
  leaf_samples: 3 # the fewest samples in a leaf

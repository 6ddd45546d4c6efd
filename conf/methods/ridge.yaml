# Ridge regression on ranks, with leave-one-out penalties.
ridge:
  _target_: metbench.methods.ridge.Ridge
  max_exact_samples: 3000 # a larger reference is fitted with a low-rank approximation

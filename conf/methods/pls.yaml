# Partial least squares, on ranks.
pls:
  _target_: metbench.methods.pls.PLS
  most_components: 30 # cross-validation picks how many, up to this
  folds: 5 # of that cross-validation

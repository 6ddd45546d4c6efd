# The Lasso of the UnitedMet paper: LassoCV per metabolite, on genes alone.
lasso:
  _target_: metbench.methods.lasso.Lasso
  folds: 5 # unshuffled folds that choose each metabolite's penalty

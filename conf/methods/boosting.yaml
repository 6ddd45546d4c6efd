# Gradient-boosted trees on screened predictors, per metabolite.
boosting:
  _target_: metbench.methods.boosting.Boosting
  predictors: [20, 80] # candidates for the number of predictors that screening keeps
  trees: 60 # at most; a third and two thirds of it are the other candidates
  learning_rate: 0.12
  leaves: 4 # per tree, at most
  folds: 3 # of the cross-validation that selects predictors and trees

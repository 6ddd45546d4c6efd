# A Lasso per metabolite, on ranks of genes and visible metabolites.
lasso_ranked:
  _target_: metbench.methods.lasso_ranked.LassoRanked
  folds: 5 # of the cross-validation that picks each metabolite's penalty

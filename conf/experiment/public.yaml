# @package _global_
# Every method on the public studies: the table in reports/results/.
defaults:
  - override /methods:
      [covary, ridge, elastic_net, lasso_ranked, pls, knn, forest, boosting, mlp, factor_model,
       unitedmet, lasso, mirth, metabolites_only, group_mean, random]

name: public
study: [ccle, ccle_raw, rat, tumours, rc20]
baseline: unitedmet

# @package _global_
# The protocol of the UnitedMet paper.
defaults:
  - override /methods: [unitedmet, lasso, mirth]
  - override /splitters: [held_out, feature_mask]

well_predicted: paper
methods:
  unitedmet:
    schedule: published
  mirth: # its published objective, with cross-validated dimensions
    penalty: 0
    weight_genes: false
    tolerance: 1.0e-7

# Cross-validate over the target's subjects.
kfold:
  _target_: metbench.harness.splitters.KFold
  folds: 5 # of the subjects; each fold is one fit
  other_cohorts: false # let methods learn from the other cohorts too

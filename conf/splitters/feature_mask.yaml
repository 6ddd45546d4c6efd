# Hide a random subset of the target's metabolites: a narrow panel.
feature_mask:
  _target_: metbench.harness.splitters.FeatureMask
  fraction: 0.5 # of the metabolites that another cohort measures

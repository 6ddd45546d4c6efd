# Hide all metabolites of a random subset of the target's subjects.
sample_mask:
  _target_: metbench.harness.splitters.SampleMask
  fraction: 0.5 # of the subjects
  other_cohorts: false # let methods learn from the other cohorts too

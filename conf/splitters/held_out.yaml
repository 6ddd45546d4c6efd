# Hide all the target's metabolites: a cohort with RNA only.
held_out:
  _target_: metbench.harness.splitters.HeldOut

# Write a simulated study as a study directory.
defaults:
  - shared/hydra
  - simulation: default
  - _self_
  - override hydra/job_logging: none

out: ??? # the directory

# Copy the fits, configurations, data hashes and versions to a directory of plain files.
defaults:
  - shared/hydra
  - shared/store
  - _self_
  - override hydra/job_logging: none

out: ??? # the directory
name: metbench # the MLflow experiment
run: null # the ID of one run; null for all

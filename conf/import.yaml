# Add the fits of an export to this store, for reuse and for reports.
defaults:
  - shared/hydra
  - shared/store
  - _self_
  - override hydra/job_logging: none

from: ??? # a directory that export wrote
name: metbench # the MLflow experiment to add them to

# List the built-in studies, methods, splitters and experiments.
defaults:
  - shared/hydra
  - override hydra/job_logging: none

# Benchmark methods on one study or a list of them, log to MLflow, and write the report.
defaults:
  - shared/hydra
  - shared/study
  - shared/camp
  - shared/fitting
  - shared/tables
  - shared/store
  - _self_
  - splitters: [held_out, feature_mask, sample_mask]
  - methods: [covary, unitedmet, ridge, lasso, mirth, random, group_mean]
  - downstream: []
  - experiment: null
  - override hydra/job_logging: none

targets: null # the cohorts that are predicted in turn; null for all
reference_studies: null # studies whose cohorts join every reference, and are never targets
reference_fraction: 1.0 # the fraction of the reference's subjects to keep; a list gives a learning curve
debug: false # fit in this process, where breakpoint() works; stop at the first error; store nothing

# Show what was read from a study, and what can be benchmarked on it.
defaults:
  - shared/hydra
  - shared/study
  - shared/camp
  - _self_
  - splitters: [held_out, feature_mask, sample_mask]
  - override hydra/job_logging: none

reference_studies: null # studies whose metabolites to match with this one's

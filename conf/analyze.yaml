# Run a biological analysis on measured or imputed tables.
defaults:
  - shared/hydra
  - _self_
  - analysis: null
  - override hydra/job_logging: none

metabolites: null # samples × metabolites; with no file at all, a simulated example is analysed
rna: null # samples × genes
layers: null # a list of further tables
samples: null # annotations of samples or patients: one file or a list
reliable_only: true # keep to the reliable metabolites of an imputed table
out: null # the output directory; null for outputs/<analysis>

# Predict a cohort's metabolites from its RNA, and say which can be trusted.
defaults:
  - shared/hydra
  - shared/study
  - shared/camp
  - shared/fitting
  - shared/store
  - _self_
  - methods: [covary]
  - override hydra/job_logging: none

target: ??? # a table of RNA, or a cohort of the study whose panel is to be filled in
target_units: null # of that table: counts, tpm or log
samples: null # the target's annotations (subject, group), if it has any
name: impute # the MLflow experiment of the benchmark on the reference
out: null # the output directory; null for outputs/<name>/<target>
figures: true # false writes the tables and the report without figures

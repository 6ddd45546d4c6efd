# Merge the runs of an experiment, and write every table and figure from MLflow alone.
defaults:
  - shared/hydra
  - shared/tables
  - shared/store
  - _self_
  - override hydra/job_logging: none

run: null # the ID of one run; null merges all of them
from: null # a directory that export wrote, to read in place of MLflow
methods: null # the rows to show; null for all
labels: null # new names for rows: labels={unitedmet:UnitedMet}
chosen: null # the swept rows to rank: 'chosen=[unitedmet(dimensions=60)]'

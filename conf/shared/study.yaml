# @package _global_
defaults:
  - /simulation: default
  - _self_

study: simulated # a built-in study (see `metbench list`) or a study directory
cohorts: null # the cohorts to use; null for all
by_subject: null # keep a subject's samples on one side of a split; null for the study's default, else true
metabolite_normalization: null # of intensities: tic, pqn or none; null for the study's

# Download built-in studies into the cache, for use on a machine that is offline.
defaults:
  - shared/hydra
  - shared/camp
  - _self_
  - override hydra/job_logging: none

study: ??? # a built-in study, or a list of them

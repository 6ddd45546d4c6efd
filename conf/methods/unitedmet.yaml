# Bayesian factorization of the orderings of genes and metabolites.
unitedmet:
  _target_: metbench.methods.unitedmet.UnitedMet
  dimensions: 30 # columns of W and rows of H
  schedule: fast # fast | published
  steps: null # null takes the schedule's own number (fast: 300 or 500; published: 4000)
  draws: 1000 # posterior draws behind each mean and sd
  device: auto # auto | cpu | cuda
  cuda_graph: false # on a GPU: the Triton likelihood in a CUDA graph

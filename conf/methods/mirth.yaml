# Non-negative factorization of ranks, after MIRTH.
mirth:
  _target_: metbench.methods.mirth.Mirth
  dimensions: null # of the factorization; null selects them on the reference
  iterations: 2000 # at most
  tolerance: 1.0e-4 # stop when the loss decreases by less than this fraction per iteration
  penalty: null # L2 penalty on W and H; null selects it on the reference, 0 is as published
  weight_genes: true # with visible metabolites, each gene has the weight metabolites / genes

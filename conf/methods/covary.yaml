# Gaussian-process regression across genes, visible metabolites and panels.
covary:
  _target_: metbench.methods.covary.Covary
  relevance: true # weight genes by their covariance with the metabolome as a whole
  conservation: true # weight genes by how well their co-expression holds in the target
  local: true # an exponential kernel on genes ranked across cohorts; false is linear
  visible: true # use the target's visible metabolites
  neighbors: true # average with a regression on positively correlated visible metabolites
  drivers: 3 # the maximum number of single genes, and of visible metabolites, per metabolite
  sharing: true # borrow from correlated metabolites, on other panels too
  probes: true # widen sd if visible metabolites show that the reference transfers badly
  max_exact_samples: 3000 # a larger reference is fitted with a low-rank approximation

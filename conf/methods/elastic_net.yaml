# An elastic net per metabolite, on ranks.
elastic_net:
  _target_: metbench.methods.elastic_net.ElasticNet
  folds: 5 # of the cross-validation that selects the penalties
  l2_penalties: [0.3, 3.0] # candidates; the L1 penalty is selected along a path

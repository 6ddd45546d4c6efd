# A multi-view Gaussian factor model with per-view relevance, like MOFA.
factor_model:
  _target_: metbench.methods.factor_model.FactorModel
  factors: 50 # at most this many, and at most 0.8 per sample
  effective_inputs: 400 # the genes and visible metabolites count as this many independent features
  effective_outputs: 10 # the same for the metabolites to predict
  steps: 60
  learning_rate: 0.05
  device: cpu # cpu | cuda | auto

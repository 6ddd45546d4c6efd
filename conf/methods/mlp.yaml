# An ensemble of neural networks with a masked loss and early stopping.
mlp:
  _target_: metbench.methods.mlp.MLP
  components: 256 # at most this many principal components of the inputs
  hidden_units: 128
  input_noise: 0.3 # sd of the noise added to the inputs in training
  learning_rate: 0.003
  max_epochs: 200
  early_stopping_epochs: 15 # stop after this many epochs without a lower validation loss
  ensemble_size: 5
  device: cpu # cpu | cuda | auto

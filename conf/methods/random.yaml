# Control: noise, the floor of every score.
random:
  _target_: metbench.methods.controls.Random

# Control: the mean rank of the sample's group in the reference.
group_mean:
  _target_: metbench.methods.controls.GroupMean

# The mean of the nearest reference samples.
knn:
  _target_: metbench.methods.knn.KNN
  most_neighbours: 100 # leave-one-out error picks how many, up to this

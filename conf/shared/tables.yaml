# @package _global_

name: metbench # the MLflow experiment
out: null # the output directory; null for outputs/<name>
figures: true # false writes the tables and the report without figures
baseline: null # the method against which the main table tests every other
well_predicted: mean # mean: the count per repeat; paper: in at least 90% of the repeats
metrics: {} # +metrics.<name>._target_=my_module.my_function adds a score

_target_: metbench.harness.downstream.survival.Survival
time: null          # the column of follow-up times
event: null         # the column that says who had the event
cut: null           # short is an event before this time; null is the mean time
covariates: []      # columns for the nomogram
pathways: null      # a table of pathway members, for quantitative enrichment
held_back: 0.3333   # the fraction of patients in the test set
folds: 5
repeats: 10         # of the cross-validation
learners: [logistic, naive_bayes, knn, svm_sparse, svm_linear, svm_radial, svm_polynomial, neural_network, forest, boosting]
sizes: [1, 2, 3, 5, 8, 12, 20, 30, 50, 100]   # numbers of features that forward selection tries
min_auroc: 0.7      # the cross-validated AUROC that admits a learner to the stack
max_missing: 0.5    # a feature with a larger fraction of missing values is dropped
components: 3       # of the probabilistic PCA that imputes the rest
most_features: 2000 # of a wider table, the most variable features are used
permutations: 10000 # for the enrichment's p
find_related: true  # keep samples whose RNA shows them to be related on one side of a split
seed: 0

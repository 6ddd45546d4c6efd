_target_: metbench.harness.downstream.classify.Classify
group: group      # the column of classes, two or more
pathways: null    # a table of pathway members or a GMT file, for the top genes and metabolites
model: null       # a COBRA model, for the subsystems of the top reactions
held_back: 0.2    # the fraction of subjects in the test set
folds: 5
repeats: 1        # of the cross-validation
trees: 200
top: 100          # features of a layer that are tested for enrichment; at most a fifth of it
max_missing: 0.5  # a feature with a larger fraction of missing values is dropped
components: 3     # of the probabilistic PCA that imputes the rest
find_related: true # keep samples whose RNA shows them to be related on one side of a split
seed: 0

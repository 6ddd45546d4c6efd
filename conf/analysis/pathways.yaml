_target_: metbench.harness.downstream.pathways.Pathways
pathways: null # a table with the columns pathway, kind and name, or a GMT file of genes
group: group # the column of groups
compare: null # which two of its groups, if it has more
weight: 0.5 # of the genes' R² in the score; `counts` is their share of the pathway's members
stepwise: false # take the best pathway, remove what it explains, and rank again
rounds: 10 # how many pathways are taken that way
mixed: false # add a pathway's inactive genes as random effects
permutations: 1000 # of the group labels, for p-values and the cutoff
comparators: true # also run GSEA, maxmean and the correlation analysis
min_genes: 5 # the minimum number of measured genes in a pathway
l1_ratio: 0.95 # of the elastic net; 1 is the lasso
folds: 5 # of the cross-validation that chooses the metabolite models
seed: 0

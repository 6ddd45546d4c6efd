_target_: metbench.harness.downstream.association.Association
group: null # a column of groups, or a list of them; with nothing else to test, the column `group`
reference: null # the group to compare with; by default a normal or control, else the first by name
within: auto # auto: stage, mutations and survival use the tumours; all: every sample; or COLUMN:VALUE
maf: null # a MAF file, to test mutant against wild type
genes: null # the genes to test; by default the most often mutated
max_genes: 10 # how many of those
pathways: null # a table of pathway members, for DA scores
time: null # the column of follow-up times
event: null # the column of events: 1 or dead, 0 or alive
covariates: [] # columns that the Cox models adjust for
arm: null # a column of treatment arms, to test survival in each
min_group: 3 # the minimum number of subjects in a group, mutants included
fdr: 0.1 # significant is q below this

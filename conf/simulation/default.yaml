samples: [48, 64, 88] # one size for each cohort: cohort_a, cohort_b, ...
genes: 300
metabolites: 60 # in all cohorts together
panels: null # null for random panels that partly overlap; paper.yaml shows exact ones
programmes: 6 # latent processes that drive both genes and metabolites
noise: 0.2 # fraction of the metabolites that are pure noise
paired: 0.5 # fraction of the samples that belong to a tumor and normal pair
batch: 0.2 # size of the batch effects, in standard deviations of a metabolite
censored: 0.08 # mean fraction of the cells that are below detection
rna_units: tpm # counts, tpm or log
metabolite_units: intensity # intensity, normalized, log, isotopologues or fractions
seed: 0

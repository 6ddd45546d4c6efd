_target_: metbench.harness.downstream.flux.Flux
model: null      # a COBRA model: .mat, .xml, .json or .yml
genes: null      # a table of gene_id and symbol, if the RNA does not use the model's IDs or names
group: null      # the column to compare; null takes `group` if it holds two groups or more
anchor: PKM      # the gene that is scaled to 1; null is each sample's highest
objective: null  # the reaction to maximise; null is biomass_reaction, else the model's objective
medium: null     # the boundary reactions open for uptake; null is the built-in medium
ignore_silent_subunits: true  # false lets a subunit that is silent in most samples close a complex
fdr: 0.05

# The mean expression of a gene set.
signature:
  _target_: metbench.methods.signature.Signature
  genes: null # a list of genes; with neither this nor gmt, all genes
  gmt: null # a GMT file, such as MSigDB's Hallmark sets
  gene_set: null # the name of a set in that file

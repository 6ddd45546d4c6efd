# Control: ridge on the visible metabolites, without RNA.
metabolites_only:
  _target_: metbench.methods.controls.MetabolitesOnly

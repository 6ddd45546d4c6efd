# @package _global_
hydra:
  output_subdir: null
  callbacks:
    launcher:
      _target_: metbench.harness.cli.launch.LauncherRecorder
  run:
    dir: .
  sweep:
    dir: outputs/sweeps/${now:%Y-%m-%d_%H-%M-%S}
    subdir: .

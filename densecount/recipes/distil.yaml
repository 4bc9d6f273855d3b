extends: dense
description: The dense detector, trained on the pseudo-boxes of the large network.

ssl:
  method: {kind: distillation, teacher: large}
  optimiser: {learning_rate: 0.002}
  unlabelled_share: 0.75
  epochs: 10
  min_steps: 1500

distillation: null
pretrain_share: 0

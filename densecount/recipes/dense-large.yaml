extends: dense
description: The dense detector on ResNet-50, for large datasets on a GPU.

detector: {backbone: resnet50.a1_in1k, channels: 192, head_depth: 4}
feed: {crop: 512}

pretrain:
  optimiser: {learning_rate: 0.001}
  max_steps: 60000

ssl:
  max_steps: 120000

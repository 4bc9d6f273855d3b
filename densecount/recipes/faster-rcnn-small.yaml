extends: faster-rcnn-r50
description: A scaled-down Faster R-CNN (ResNet-18, crops), supervised, for comparing methods on a CPU.

detector:
  backbone: resnet18.a1_in1k
  weights: imagenet
  first_stage: 2
  last_stage: 3
  channels: 64
  anchor_scale: 4
  roi_bins: 5
  roi_sampling: 1
  hidden: 256
  anchor_samples: 256
  training_proposals: 200
  proposals: 1500
  roi_samples: 128

# As in the paper, the photos are flipped and little else. The zoom covers the slack in counting's choice of scale.
feed: {kind: crops, object_size: 30, crop: 192, zoom: 1.3, stretch: 1, turn: 0, colour: 0}

pretrain:
  optimiser: &sgd {learning_rate: 0.01, warmup: 0.05, max_gradient_norm: 10}
  steps: 1000

ssl:
  optimiser: *sgd
  steps: 1000

description: R-FCN on ResNet-101, supervised, on CSD's schedule.

detector: {kind: rfcn, backbone: resnet101.a1_in1k, weights: imagenet, nms_iou: 0.3}

feed:
  kind: whole
  resize: {kind: short_side, short: 600, longest: 1000}
  augment:
    - HorizontalFlip: {p: 0.5}

pretrain: &stage
  method: {kind: supervised}
  optimiser:
    kind: sgd
    learning_rate: 0.001
    momentum: 0.9
    weight_decay: 0.0001
    decay: milestones
    milestones: [0.7143] # from epoch 6 of 7
    max_gradient_norm: 35
  batch: 4
  steps: 70154

ssl:
  <<: *stage
  unlabelled_share: 0.75

pretrain_share: 0 # CSD trains in one stage

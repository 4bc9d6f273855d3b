description: SSD300 on VGG-16, supervised, on CSD's schedule.

detector: {kind: ssd, side: 300, backbone: vgg16.tv_in1k, weights: imagenet}

feed:
  kind: whole
  resize: {kind: square, side: 300}
  augment:
    - ColorJitter: {brightness: 0.125, contrast: 0.5, saturation: 0.5, hue: 0.05, p: 0.75}
    - Affine: {scale: [0.25, 1], keep_ratio: true, translate_percent: [-0.2, 0.2], fill: [124, 116, 104], p: 0.5}
    - RandomResizedCrop: {size: [512, 512], scale: [0.1, 1], ratio: [0.5, 2], p: 0.83}
    - HorizontalFlip: {p: 0.5}

pretrain: &stage
  method: {kind: supervised}
  optimiser:
    kind: sgd
    learning_rate: 0.001
    momentum: 0.9
    weight_decay: 0.0005
    warmup: 0.004
    decay: milestones
    milestones: [0.6667, 0.8333]
  batch: 32
  steps: 120000

ssl:
  <<: *stage
  unlabelled_share: null # one shuffled pool

pretrain_share: 0 # CSD trains in one stage

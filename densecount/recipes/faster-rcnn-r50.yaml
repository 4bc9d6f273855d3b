description: Faster R-CNN FPN on ResNet-50, supervised, on Dual Consistency's schedule.

detector:
  kind: faster_rcnn
  backbone: resnet50.a1_in1k
  weights: coco # or imagenet, or a file of torchvision's detector or of the backbone

feed:
  kind: whole
  resize: {kind: short_side, short: 1200, longest: 3000}
  augment:
    - HorizontalFlip: {p: 0.5}

pretrain:
  method: {kind: supervised}
  optimiser: &sgd
    kind: sgd
    learning_rate: 0.0025
    momentum: 0.9
    weight_decay: 0.0001
    warmup: 0.02
    decay: milestones
    milestones: [0.667, 0.917]
    max_gradient_norm: 35
  batch: 3
  epochs: 12

# With the supervised method, this stage takes as many steps as with any other, all on labelled photos.
ssl:
  method: {kind: supervised}
  optimiser: *sgd
  batch: 3
  unlabelled_share: 0.67
  reuse_labelled: true
  epochs: 12

pretrain_share: 0.5

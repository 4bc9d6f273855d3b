description: The default. A small single-level detector that learns from its own pseudo-boxes, or the large network's.

detector:
  kind: dense
  backbone: mobilenetv4_conv_small.e2400_r224_in1k # a timm model
  weights: auto # the starter model's if it detects the labelled objects, otherwise ImageNet's

feed:
  kind: crops
  crop: 256
  stretch: 1.4 # with slant, simulates an oblique view
  slant: 0.12
  hue: 0.6

pretrain:
  method: {kind: supervised, ema_decay: 0.99}
  optimiser: &optimiser
    kind: adamw
    muon: true
    learning_rate: 0.002
    backbone_rate: 0.3 # at the full rate, a few images overwrite the pretrained features
    weight_decay: 0.05
    warmup: 0.03
    max_gradient_norm: 10
  epochs: 200
  min_steps: 250
  max_steps: 10000

ssl:
  method: {kind: pseudo_boxes}
  optimiser: {<<: *optimiser, learning_rate: 0.0006}
  unlabelled_share: 0.5
  epochs: 5
  min_steps: 300
  max_steps: 20000

distillation:
  method: {kind: distillation, teacher: large, teacher_share: 0.16}
  optimiser: *optimiser
  unlabelled_share: 0.75
  epochs: 10
  min_steps: 1500
  max_steps: 20000

# Its own pseudo-labels keep the student near its first accuracy, so pretraining gets most of the budget.
pretrain_share: 0.95
empty_scenes: 60

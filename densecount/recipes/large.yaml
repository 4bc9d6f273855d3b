description: A light head on SAM 2's image encoder, supervised. It learns from fewer photos, and counts slowly.

detector: {kind: large}

feed:
  kind: crops
  object_size: 32 # as accurate as 40, with two thirds of the pixels
  crop: 224 # one attention window of the encoder, so no computation is spent on padding
  stretch: 1.25
  slant: 0.08
  colour: 0.6
  hue: 0.3

# On a GPU the encoder trains too, and the method becomes `supervised`.
pretrain: &stage
  method: {kind: cached_features}
  optimiser:
    kind: adamw
    muon: true
    learning_rate: 0.001
    backbone_rate: 0.04
    weight_decay: 0.05
    warmup: 0.03
    max_gradient_norm: 10
  epochs: 100
  min_steps: 500
  max_steps: 3000

# Training on its own pseudo-labels gains no more than further labelled crops do.
ssl: *stage
pretrain_share: 0

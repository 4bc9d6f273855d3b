description: The recipe of the bundled starter model, for rendered scenes.

detector:
  kind: dense
  backbone: mobilenetv4_conv_small.e2400_r224_in1k
  weights: imagenet
  quantise: false # `train-starter` does it, with more scenes
feed:
  kind: crops
  object_size: 30
  zoom: 2 # a wide range of sizes, which the scale search needs

pretrain:
  method: &method {kind: supervised, ema_decay: 0.998}
  optimiser: &adamw {kind: adamw, learning_rate: 0.002, weight_decay: 0.05, warmup: 0.03, max_gradient_norm: 10}
  steps: 8000

# `train-starter` runs this stage with batch normalisation fixed, as it is when counting.
ssl:
  method: *method
  optimiser: {<<: *adamw, muon: true, learning_rate: 0.0008, backbone_rate: 0.5}
  steps: 5000

pretrain_share: 0.6
threshold: 0.44 # above the best for rendered scenes, since real images have more false positives
packed: true

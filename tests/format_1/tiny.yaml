extends: dense
detector: {backbone: test_resnet, weights: none, levels: 1, channels: 16}
feed: {crop: 96, colour: 0.3}
pretrain:
  optimiser: {learning_rate: 0.01, backbone_rate: 1}

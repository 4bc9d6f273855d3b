extends: dense
description: The dense detector on ResNet-18. The default on a CUDA GPU.

detector: {backbone: resnet18.a1_in1k, channels: 96}
feed: {crop: 320}

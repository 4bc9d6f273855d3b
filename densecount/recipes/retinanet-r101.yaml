extends: retinanet-r50
description: RetinaNet on ResNet-101, supervised.

detector:
  backbone: resnet101.a1_in1k
  weights: imagenet # torchvision publishes no COCO weights for this backbone

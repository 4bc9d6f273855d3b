extends: faster-rcnn-r50
description: Faster R-CNN FPN on ResNet-101, supervised.

detector:
  backbone: resnet101.a1_in1k
  weights: imagenet # torchvision publishes no COCO weights for this backbone

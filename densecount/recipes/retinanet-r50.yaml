extends: faster-rcnn-r50
description: RetinaNet on ResNet-50, supervised.

detector: {kind: retinanet, backbone: resnet50.a1_in1k, weights: coco}

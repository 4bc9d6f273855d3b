description: CSD's Table 4, against self-training. Published figures are on VOC2007 test.
metrics: [VOC07_mAP]
data:
  VOC07: {labelled: [voc07-trainval], test: voc07-test}
  VOC07 + VOC12: {labelled: [voc07-trainval], unlabelled: [voc12-trainval], test: voc07-test}
  VOC07 + VOC12 + COCO: {labelled: [voc07-trainval], unlabelled: [voc12-trainval, coco], test: voc07-test}
  VOC07 + VOC12 + COCO20: {labelled: [voc07-trainval], unlabelled: [voc12-trainval, coco-voc-classes], test: voc07-test}
rows:
  - name: SSD512
    recipe: ssd512
    published: {VOC07: [73.3]}
  - name: SSD512 + CSD
    recipe: csd-ssd512
    published: {VOC07 + VOC12: [75.8], VOC07 + VOC12 + COCO: [75.1], VOC07 + VOC12 + COCO20: [75.9]}
  - name: R-FCN
    recipe: rfcn
    published: {VOC07: [73.9]}
  - name: R-FCN + CSD
    recipe: csd-rfcn
    published: {VOC07 + VOC12: [74.7], VOC07 + VOC12 + COCO: [74.9], VOC07 + VOC12 + COCO20: [75.1]}
  - name: R-FCN + SPL (300%)
    published: {VOC07 + VOC12 + COCO: [74.1]}
  - name: R-FCN + SPL (400%)
    published: {VOC07 + VOC12 + COCO: [74.7]}
  - name: R-FCN + SSM (300%)
    published: {VOC07 + VOC12 + COCO: [75.6]}
  - name: R-FCN + SSM (400%)
    published: {VOC07 + VOC12 + COCO: [76.7]}

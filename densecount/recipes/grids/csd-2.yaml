description: CSD's Table 2, with COCO as unlabelled photos. Published figures are on VOC2007 test.
metrics: [VOC07_mAP]
data:
  VOC07: {labelled: [voc07-trainval], test: voc07-test}
  VOC07 + VOC12: {labelled: [voc07-trainval], unlabelled: [voc12-trainval], test: voc07-test}
  VOC07 + VOC12 + COCO: {labelled: [voc07-trainval], unlabelled: [voc12-trainval, coco], test: voc07-test}
  VOC07 + VOC12 + COCO20: {labelled: [voc07-trainval], unlabelled: [voc12-trainval, coco-voc-classes], test: voc07-test}
rows:
  - name: SSD300
    recipe: ssd300
    published: {VOC07: [70.2]}
  - name: SSD300 + CSD
    recipe: csd
    published: {VOC07 + VOC12: [72.3], VOC07 + VOC12 + COCO: [71.7], VOC07 + VOC12 + COCO20: [72.6]}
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

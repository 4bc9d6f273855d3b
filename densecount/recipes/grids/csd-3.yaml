description: CSD's Table 3, background elimination on SSD300. Published figures are on VOC2007 test.
metrics: [VOC07_mAP]
data:
  VOC07 + VOC12: {labelled: [voc07-trainval], unlabelled: [voc12-trainval], test: voc07-test}
rows:
  - name: No elimination
    recipe: csd
    set: [ssl.method.background_elimination=none]
    published: {VOC07 + VOC12: [72.0]}
  - name: On one view
    recipe: csd
    published: {VOC07 + VOC12: [72.3]}
  - name: On both views
    recipe: csd
    set: [ssl.method.background_elimination=both_views]
    published: {VOC07 + VOC12: [71.7]}

description: CSD's Table 1, the losses and background elimination (BE). Published figures are on VOC2007 test.
metrics: [VOC07_mAP]
data:
  VOC07: {labelled: [voc07-trainval], test: voc07-test}
  VOC0712: {labelled: [voc07-trainval, voc12-trainval], test: voc07-test}
  VOC07 + VOC12: {labelled: [voc07-trainval], unlabelled: [voc12-trainval], test: voc07-test}
rows:
  - name: SSD300
    recipe: ssd300
    published: {VOC07: [70.2], VOC0712: [77.2]}
  - name: SSD300 + class
    recipe: csd
    set: [ssl.method.localisation_consistency=false, ssl.method.background_elimination=none]
    published: {VOC07 + VOC12: [71.6]}
  - name: SSD300 + class by L2
    recipe: csd
    set: [ssl.method.localisation_consistency=false, ssl.method.background_elimination=none, ssl.method.distance=l2]
    published: {VOC07 + VOC12: [70.0]}
  - name: SSD300 + localisation
    recipe: csd
    set: [ssl.method.class_consistency=false, ssl.method.background_elimination=none]
    published: {VOC07 + VOC12: [72.2]}
  - name: SSD300 + both
    recipe: csd
    set: [ssl.method.background_elimination=none]
    published: {VOC07 + VOC12: [72.0]}
  - name: SSD300 + class with BE
    recipe: csd
    set: [ssl.method.localisation_consistency=false]
    published: {VOC07 + VOC12: [71.7]}
  - name: SSD300 + localisation with BE
    recipe: csd
    set: [ssl.method.class_consistency=false]
    published: {VOC07 + VOC12: [71.9]}
  - name: SSD300 + both with BE
    recipe: csd
    published: {VOC07 + VOC12: [72.3]}
  - name: SSD512
    recipe: ssd512
    published: {VOC07: [73.3], VOC0712: [79.6]}
  - name: SSD512 + class
    recipe: csd-ssd512
    set: [ssl.method.localisation_consistency=false, ssl.method.background_elimination=none]
    published: {VOC07 + VOC12: [74.6]}
  - name: SSD512 + localisation
    recipe: csd-ssd512
    set: [ssl.method.class_consistency=false, ssl.method.background_elimination=none]
    published: {VOC07 + VOC12: [74.6]}
  - name: SSD512 + both
    recipe: csd-ssd512
    set: [ssl.method.background_elimination=none]
    published: {VOC07 + VOC12: [74.8]}
  - name: SSD512 + class with BE
    recipe: csd-ssd512
    set: [ssl.method.localisation_consistency=false]
    published: {VOC07 + VOC12: [75.4]}
  - name: SSD512 + localisation with BE
    recipe: csd-ssd512
    set: [ssl.method.class_consistency=false]
    published: {VOC07 + VOC12: [75.2]}
  - name: SSD512 + both with BE
    recipe: csd-ssd512
    published: {VOC07 + VOC12: [75.8]}
  - name: R-FCN
    recipe: rfcn
    published: {VOC07: [73.9], VOC0712: [79.4]}
  - name: R-FCN + class
    recipe: csd-rfcn
    set: [ssl.method.localisation_consistency=false, ssl.method.background_elimination=none]
    published: {VOC07 + VOC12: [74.0]}
  - name: R-FCN + localisation
    recipe: csd-rfcn
    set: [ssl.method.class_consistency=false, ssl.method.background_elimination=none]
    published: {VOC07 + VOC12: [73.9]}
  - name: R-FCN + both
    recipe: csd-rfcn
    set: [ssl.method.background_elimination=none]
    published: {VOC07 + VOC12: [74.0]}
  - name: R-FCN + class with BE
    recipe: csd-rfcn
    set: [ssl.method.localisation_consistency=false]
    published: {VOC07 + VOC12: [74.5]}
  - name: R-FCN + localisation with BE
    recipe: csd-rfcn
    set: [ssl.method.class_consistency=false]
    published: {VOC07 + VOC12: [74.4]}
  - name: R-FCN + both with BE
    recipe: csd-rfcn
    published: {VOC07 + VOC12: [74.7]}

extends: rfcn
description: CSD on R-FCN, as in the paper.

ssl:
  method: {kind: csd, ramp_up: 0.2857, ramp_down: 0.8571}

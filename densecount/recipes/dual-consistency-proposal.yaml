extends: dual-consistency
description: Dual Consistency with the proposal loss alone.

ssl:
  method: {iou_consistency: false, proposal_consistency: true}

# The default: added gates, SK and PSA in place of a convolution, and the width where the model has one
attention:
  none: {}
  se: {reduction: [4, 16]}
  eca: {}
  cbam: {}
  ca: {}
  sk: {groups: [[32, 32], [8, 8]]}
  psa: {}
where:
  per: stage
  position: [pre_add, after]
  position_of: {sk: replace, psa: replace}
backbone:
  width: [0.75x, 1x, 1.25x]

# For Ultralytics' detectors: a gate after each layer that the backbone hands on or the neck has, and the width
attention:
  none: {}
  se: {reduction: [16]}
  eca: {}
  cbam: {}
  ca: {}
  simam: {}
where:
  per: block
  stages: [outputs, neck]
  position: [after]
backbone:
  width: [0.75x, 1x, 1.25x]

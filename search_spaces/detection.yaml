# For detectors: cheap gates and M3Att on the backbone's outputs and in the neck, one choice per block
attention:
  none: {}
  se: {reduction: [16]}
  eca: {kernel: [3]}
  cbam: {reduction: [16], kernel: [7]}
  ca: {reduction: [32]}
  m3att: {}
where:
  per: block
  stages: [outputs, neck]
  position: [after]

# SPCII's ablations (mean pooling, max pooling, channel mixer) beside the modules that its paper compares
attention:
  none: {}
  se: {}
  eca: {}
  cbam: {}
  ca: {}
  spcii: {avg: [true, false], max: [true, false], mixer: [banded, dense, none]}
where:
  per: network
  stages: [1, 2, 3, 4]
  position: [mid]

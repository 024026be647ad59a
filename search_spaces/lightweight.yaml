# SE, ECA, CBAM and CA: the cheap gates that people usually try, one choice per stage
attention:
  none: {}
  se: {reduction: [4, 16]}
  eca: {kernel: [3, 5]}
  cbam: {reduction: [4, 16], kernel: [3, 7]}
  ca: {reduction: [8, 32]}
where:
  per: stage
  position: [pre_add, after]

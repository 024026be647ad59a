# M3Att's kernel and group tuples, one choice for the whole network
attention:
  none: {}
  m3att:
    kernels: [[3, 5, 7, 9], [3, 3, 3, 3]]
    groups:
      - [1, 4, 16, 32]
      - [4, 8, 16, 16]
      - [4, 4, 4, 4]
      - [16, 16, 16, 16]
      - [1, 4, 8, 16]
      - [1, 8, 16, 32]
      - [8, 8, 8, 8]
      - [1, 1, 1, 1]
where:
  per: network
  position: [stage_end]

# UPANets' own ablations: grouped convolutions, CPA on or off, and the five heads
attention: [none]
backbone:
  groups: [1, 2, 4]
  cpa: [true, false]
  head: [exc_spa_gap, exc_spa, exc_gap, final_spa, final_gap]

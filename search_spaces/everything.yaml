# Every built-in type with its default knobs, at any position, one choice per stage
attention: [
  none, se, eca, scse, gct, ge, fca, spanet, gsop, cbam, bam, ham, triplet, ca, spcii, shuffle, ema, simam, gcsa,
  residual_attention, rga, gc, nonlocal, danet, crisscross, cpa, m3att, psa, ma, sk,
]
where:
  per: stage
  position: [pre_add, mid, after, stage_end, replace]

# Is there a network that matches UPANet16 on CIFAR-10 with half its parameters? (GPU)
# UPANet16 itself is over the limit, so it is not on the front, but it is retrained and confirmed beside the finalists.
model: upanet16
data: cifar10
space:
  attention:
    none: {}
    se: {reduction: [8]}
    eca: {}
    ca: {reduction: [16]}
    spcii: {reduction: [16]}
    simam: {}
  where: {per: stage, stages: [1, 2, 3, 4], position: [pre_add, stage_end]}
  backbone:
    width: [0.5, 0.75, 1.0]
    groups: [1, 2, 4]
    cpa: [true, false]
constraints: {params: 756215}
training:
  epochs: 200
  batch_size: 100
  optimizer: sgd
  learning_rate: 0.1
  momentum: 0.9
  weight_decay: 5e-4
  decay_all: true
  schedule: cosine
  warmup: 0
  augment: {shift: 4, flip: true}
search: {trials: 60}
confirm: {max_seeds: 8, against_model: true}
references:
  - {name: "UPANet16, 200 epochs, best test epoch", accuracy: 95.32, params: 1512431}

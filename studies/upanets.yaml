# UPANet16's ablations on CIFAR-10, with its paper's 100-epoch recipe (GPU)
model: upanet16
data: cifar10
space: upanets
objectives: [accuracy, efficiency]
training:
  epochs: 100
  batch_size: 100
  optimizer: sgd
  learning_rate: 0.1
  momentum: 0.9
  weight_decay: 5e-4
  decay_all: true
  schedule: cosine
  warmup: 0
  augment: {shift: 4, flip: true}
search: {trials: 30, sampler: grid}
confirm: {max_seeds: 5, against_model: true}
references:
  - {name: "UPANet16, 100 epochs, best test epoch", accuracy: 94.90, params: 1512431}

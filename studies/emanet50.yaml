# EMANet50 on CIFAR-10: MA in place of each 3×3 convolution of ResNet-50, beside PSA and SK (GPU)
# The recipe is that of the authors' code.
model: cifar_resnet50
data: cifar10
space:
  attention: [none, ma, psa, sk]
  where: {per: network, position: [replace]}
training:
  epochs: 200
  batch_size: 120
  optimizer: sgd
  learning_rate: 0.1
  weight_decay: 5e-4
  decay_all: true
  warmup: 0
search: {trials: 4, sampler: grid}
candidates:
  - attention: {"stage*.block*.replace": ma}
confirm: {max_seeds: 5}

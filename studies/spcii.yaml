# SPCII's ablations on ResNet-18 and CIFAR-10 at 224 pixels, with its paper's recipe (GPU)
# The paper gives the optimiser, batch size and epochs. The cosine schedule and the augmentation are our choice.
model: torchvision:resnet18
data: {source: cifar10, image_size: 224}
space: spcii
training:
  epochs: 200
  batch_size: 64
  optimizer: sgd
  learning_rate: 0.05
  momentum: 0.9
  weight_decay: 4e-5
  decay_all: true
  warmup: 0
search: {trials: 14, sampler: grid}
confirm: {max_seeds: 5}

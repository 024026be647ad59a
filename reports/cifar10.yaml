# A ResNet-8 from scratch on 8,000 CIFAR-10 images, in the default space
model:
  name: resnet8
  stem_stride: 2
data:
  source: cifar10-png    # CIFAR-10 as train/CLASS/*.png and test/CLASS/*.png
  max_train: 8000
  max_val: 3000
training: {epochs: 5, batch_size: 128, learning_rate: 0.01}
search: {trials: 15}
confirm: {finalists: 1, max_seeds: 8}

# A ResNet-8 on the embedded Fashion-MNIST sample: a few minutes on a laptop, no download
model:
  name: resnet8
  stem_stride: 2
data:
  source: fashion-mnist-sample
  max_train: 4000
space:
  attention:
    none: {}
    se: {reduction: [4, 16]}
    eca: {kernel: [3, 5]}
    cbam: {reduction: [8], kernel: [3, 7]}
    ca: {reduction: [8]}
    m3att: {kernels: [[3, 3, 5, 5]], groups: [[1, 1, 1, 1], [1, 2, 4, 4]]}
  where:
    per: stage
    stages: [1, 2, 3]
    position: [pre_add, after]
  backbone:
    width: [0.5, 0.75, 1.0]
objectives: [accuracy, params]
training: {epochs: 4, batch_size: 128, learning_rate: 0.01, augment: false}
search: {trials: 32, seed: 0}
confirm: {finalists: 2, max_seeds: 10}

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
    se: {reduction: [4]}
    eca: {}
    cbam: {reduction: [8]}
    sk: {}
    psa: {}
  where:
    per: stage
    stages: [2, 3]
    position: [pre_add, after]
    position_of: {sk: replace, psa: replace}
  backbone:
    width: [0.5, 0.75, 1.0]
objectives: [accuracy, params]
# The learning rate is the one that suits the plain network best.
training: {epochs: 4, batch_size: 128, learning_rate: 0.02, augment: false}
search: {trials: 15, seed: 0}
confirm: {finalists: 2}

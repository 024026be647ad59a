name: format-1
model:
  name: resnet8
  width: 0.25
  stem_stride: 2
data:
  source: fashion-mnist-sample
  image_size: 14
  max_train: 256
  max_val: 100
  max_test: 100
space:
  attention:
    none: {}
    se:
      reduction:
      - 4
    eca: {}
  where:
    position:
    - pre_add
training:
  epochs: 2
  batch_size: 64
  learning_rate: 0.02
search:
  trials: 3
confirm:
  seeds: 2
  finalists: 1
cluster:
  runner: local
  cpus_per_trial: 1

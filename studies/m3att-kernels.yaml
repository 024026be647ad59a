# M3Att's ablation of kernels and groups in YOLOv4 on VOC2007; needs GPUs
task: detection
model: {name: yolov4}
data: {source: voc2007, image_size: 416}
space:
  attention:
    none: {}
    m3att:
      kernels: [[3, 5, 7, 9]]
      groups: [[1, 4, 16, 32], [4, 8, 16, 16], [4, 4, 4, 4], [16, 16, 16, 16], [1, 4, 8, 16], [1, 8, 16, 32], [8, 8, 8, 8]]
  where:
    per: network
    # The 256 and 512 channels that the backbone hands to the neck: the sites that give the paper's 64.467M parameters.
    modules: [outputs.block1.after, outputs.block2.after]
training: {optimizer: adam, learning_rate: 0.001, batch_size: 16, epochs: 100}
search: {sampler: grid, trials: 7}
candidates:
  - attention:
      outputs.block[12].after: {type: m3att, kernels: [3, 3, 3, 3], groups: [1, 1, 1, 1]}
  - attention:
      outputs.block[12].after: {type: m3att, kernels: [3, 3, 3, 3], depths: [1, 2, 3, 3], groups: [1, 4, 16, 32]}
confirm: {finalists: 3, seeds: 3}

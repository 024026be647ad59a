# M3Att's comparison of attention types in YOLOv4 on VOC2007; needs GPUs
task: detection
model: {name: yolov4}
data: {source: voc2007, image_size: 416}
space:
  attention: [none, se, eca, cbam, ca, triplet, spanet, psa, danet, residual_attention, m3att]
  where:
    per: network
    # The 256 and 512 channels that the backbone hands to the neck: the sites that give the paper's 64.467M parameters.
    modules: [outputs.block1.after, outputs.block2.after]
training: {optimizer: adam, learning_rate: 0.001, batch_size: 16, epochs: 100}
search: {sampler: grid, trials: 10}
confirm: {finalists: 3, seeds: 3}

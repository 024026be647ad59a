# A YOLO with and without M3Att on VOC2007 and 2012; needs GPUs
task: detection
model: {name: yolov4}    # and in turn --set model.name=yolov3, yolov5 and yolox, each with its own --out
data: {source: voc2007+2012, image_size: 416}
space:
  attention: [none, m3att]
  where:
    per: network
    modules: [outputs.block1.after, outputs.block2.after]
training: {optimizer: adam, learning_rate: 0.001, batch_size: 16, epochs: 100}
search: {sampler: grid, trials: 1}
confirm: {finalists: 1, seeds: 3}

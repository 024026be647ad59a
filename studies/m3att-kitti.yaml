# A YOLO with and without M3Att on KITTI; needs GPUs
task: detection
model: {name: yolov4}    # and in turn --set model.name=yolov3, yolov5 and yolox, each with its own --out
data:
  source: kitti-object    # add --set data.root=FOLDER
  image_size: 416
  classes:
    Car: [Car, Van, Truck, Tram]
    Pedestrian: [Pedestrian, Person_sitting]
    Cyclist: [Cyclist]
space:
  attention: [none, m3att]
  where:
    per: network
    modules: [outputs.block1.after, outputs.block2.after]
training: {optimizer: adam, learning_rate: 0.001, batch_size: 16, epochs: 100}
search: {sampler: grid, trials: 1}
confirm: {finalists: 1, seeds: 3}

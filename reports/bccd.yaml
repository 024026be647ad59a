# A narrow YOLOv5 from random weights on BCCD's 364 pictures of blood cells
task: detection
model: {name: yolov5, width: 0.125, activation: relu}
data:
  source: BCCD    # from github.com/Shenggan/BCCD_Dataset, with its own splits
  image_size: [144, 192]
space: detection
training: {epochs: 30, batch_size: 8, learning_rate: 0.005, augment: {flip: true, zoom: 0.2}}
search: {trials: 8}
confirm: {finalists: 1, seeds: 4}
cluster: {runner: local, cpus_per_trial: 1}

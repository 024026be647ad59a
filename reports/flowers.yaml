# A pretrained ResNet-18 on 200 photographs of five kinds of flower, in the default space
model:
  name: timm:resnet18.a1_in1k
  pretrained: true
data:
  source: flowers    # a sample of TensorFlow's flower_photos, one folder for each class
  image_size: 96
search: {trials: 12}
confirm: {finalists: 2}

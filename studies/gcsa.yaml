# GCSA in ResNet-50's stem, beside SE and CBAM there (GPU)
# Its paper classifies malware byte plots; point data.source at a folder of those. They must not be flipped or shifted.
# The recipe is this package's default for training from scratch, not the paper's.
model: torchvision:resnet50
data: {source: stl10, image_size: 224}
space:
  attention: [none, gcsa, se, cbam]
  where: {stages: [stem]}
training: {epochs: 50, batch_size: 32, augment: false}
search: {trials: 4, sampler: grid}
candidates:
  - attention: {stem: gcsa}
confirm: {max_seeds: 5}

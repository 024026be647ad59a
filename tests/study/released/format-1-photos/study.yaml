# The space, the splits and most of the recipe are left to the defaults, which later releases may change.
model: {name: resnet8, width: 0.25}
data: photos
search: {trials: 3}
confirm: {seeds: 2, finalists: 1}
cluster: {runner: local, cpus_per_trial: 1}

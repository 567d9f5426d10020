# mlstore run ludwig@0.6.4 -- ludwig train --config config.yaml --dataset points.csv
# The points are random, and `side` says where each lies from the line y = x.
input_features:
  - { name: x, type: number }
  - { name: y, type: number }
output_features:
  - { name: side, type: category }
trainer:
  epochs: 1
  batch_size: 16

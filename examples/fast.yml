# A small network with batch norm that learns far more than the default job in little more time.
data_path: ../data/cifar-10-binary.tar.gz
shared_dir: ../output/fast
precision: mixed
num_epochs: 14
local_steps: 4
optimizer: sgd
learning_rate: 0.2
momentum: 0.9
nesterov: true
weight_decay: 5e-4
lr_schedule: one_cycle
label_smoothing: 0.1
augment: [crop, flip]
crop_padding: 2
normalize_std: 0.25
model_name: custom
layers:
  - conv: {channels: 32, padding: 1, bias: false}
  - max_pool
  - batch_norm
  - relu
  - conv: {channels: 48, padding: 1, bias: false}
  - batch_norm
  - relu
  - conv: {channels: 64, padding: 1, bias: false}
  - max_pool
  - batch_norm
  - relu
  - conv: {channels: 96, padding: 1, bias: false}
  - batch_norm
  - relu
  - conv: {channels: 128, padding: 1, bias: false}
  - max_pool
  - batch_norm
  - relu
  - conv: {channels: 192, padding: 1, bias: false}
  - batch_norm
  - relu
  - global_avg_pool
  - flatten
  - linear

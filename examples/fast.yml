# Learns far more than the default job in about twice its time. After Keller Jordan's airbench.
data_path: ../data/cifar-10-binary.tar.gz
shared_dir: ../output/fast
precision: mixed
num_epochs: 16
batch_size: 125
validation_fraction: 0 # Nothing here reads the scores, and they would take a tenth of the time.
exchange: gradients # Muon gains from the joined batch. Over NFS, put local_steps: 4 in its place.
optimizer: muon
learning_rate: 0.05
momentum: 0.85
nesterov: true
lr_schedule: linear
label_smoothing: 0.2
augment: [crop, alternating_flip]
crop_padding: 2
score_mirrored: true
normalize_std: 0.25
model_name: custom
layers:
  - conv: {channels: 32, padding: 1, bias: false}
  - max_pool
  - batch_norm
  - gelu
  - conv: &narrow {channels: 64, padding: 1, bias: false, identity: true}
  - max_pool
  - batch_norm
  - gelu
  - conv: *narrow
  - batch_norm
  - gelu
  - conv: &wide {<<: *narrow, channels: 128}
  - max_pool
  - batch_norm
  - gelu
  - conv: *wide
  - batch_norm
  - gelu
  - conv: *wide
  - batch_norm
  - gelu
  - global_max_pool
  - flatten
  - linear

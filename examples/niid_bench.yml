# The setting of NIID-Bench (Li et al., 2022): a small CNN, ten workers, skewed labels.
# Its other columns are --set partition=iid, --set partition=classes and --set strategy=scaffold.
data_path: ../data/cifar-10-binary.tar.gz
shared_dir: ../output/niid_bench
num_partitions: 10
partition: dirichlet
partition_alpha: 0.5
num_epochs: 500
local_epochs: 10
optimizer: sgd
learning_rate: 0.01
momentum: 0.9
weight_decay: 1e-5
optimizer_state: reset
normalize_mean: 0
normalize_std: 1
augment: [crop, flip]
model_name: custom
layers:
  - conv: {channels: 6, kernel: 5}
  - relu
  - max_pool
  - conv: {channels: 16, kernel: 5}
  - relu
  - max_pool
  - flatten
  - linear: {features: 120}
  - relu
  - linear: {features: 84}
  - relu
  - linear

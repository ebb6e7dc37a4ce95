# DP-SGD in the setting of Tramèr and Boneh (2021): one party, and a plain tanh network.
# fedavg-privacy(7) says what the guarantee covers.
num_partitions: 1
privacy: example
privacy_epsilon: 3
privacy_clip: 0.1
privacy_public: [scores]    # CIFAR-10's test images need no protection
private_dir: private

num_epochs: 30
batch_size: 1024
optimizer: sgd
learning_rate: 1
momentum: 0.9
validation_fraction: 0
normalize_mean: [0.485, 0.456, 0.406]
normalize_std: [0.229, 0.224, 0.225]

model_name: custom
layers:
  - conv: {channels: 32, padding: 1}
  - tanh
  - conv: {channels: 32, padding: 1}
  - tanh
  - max_pool
  - conv: {channels: 64, padding: 1}
  - tanh
  - conv: {channels: 64, padding: 1}
  - tanh
  - max_pool
  - conv: {channels: 128, padding: 1}
  - tanh
  - conv: {channels: 128, padding: 1}
  - tanh
  - max_pool
  - flatten
  - linear: {features: 128}
  - tanh
  - linear

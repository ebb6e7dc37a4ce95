# The CIFAR-10 benchmark of pfl-research: 1,000 clients of 50 pictures, and 50 of them in a round.
# Each process publishes one sum. Run it with a process for each core:
#   fedavg_launch -c examples/thousand_clients.yml --processes 2
data_path: ../data/cifar-10-binary.tar.gz
shared_dir: ../output/thousand_clients
num_partitions: 1000
client_fraction: 0.05
partial_sums: true
precision: mixed
num_epochs: 1500
batch_size: 10
optimizer: sgd
learning_rate: 0.1
validation_fraction: 0
model_name: custom
layers:
  [conv: {channels: 32}, relu, conv: {channels: 64}, relu, max_pool, dropout: {p: 0.25}, flatten,
   linear: {features: 128}, relu, dropout: {p: 0.5}, linear]

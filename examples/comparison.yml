# FedAvg, FedProx, SCAFFOLD and training alone under label skew, with three seeds each:
#   fedavg_launch -c examples/comparison.yml --sweep strategy=fedavg,fedprox,scaffold \
#       --sweep exchange=parameters,none --sweep seed=0,1,2
#   fedavg_report output/comparison --table latex --figures figures -o report.html
data_path: ../data/cifar-10-binary.tar.gz
shared_dir: ../output/comparison
num_partitions: 10
partition: dirichlet
partition_alpha: 0.3
optimizer: sgd
learning_rate: 0.1
num_epochs: 20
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

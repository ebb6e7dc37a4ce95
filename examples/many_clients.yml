# A hundred clients with skewed data, a tenth of them in each round, and momentum at the leader.
# On a laptop: fedavg_launch -c examples/many_clients.yml --processes 2
data_path: ../data/cifar-10-binary.tar.gz
shared_dir: ../output/many_clients
num_partitions: 100
partition: dirichlet
client_fraction: 0.1
num_epochs: 100
optimizer: sgd
learning_rate: 0.05
strategy: fedavgm

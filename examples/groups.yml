# Average gradients within random groups, and pull the models together with a low-rank resync.
data_path: ../data/cifar-10-binary.tar.gz
shared_dir: ../output/groups
exchange: gradients
topology: groups
num_groups: 2
groups_after_step: 50
resync_every: 10
resync: low_rank
powersgd_rank: 4

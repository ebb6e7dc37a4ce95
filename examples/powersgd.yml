# Average the gradients at every step, sending one thin factor in place of each matrix.
# To see what it costs, run it again with --set compression=none.
data_path: ../data/cifar-10-binary.tar.gz
shared_dir: ../output/powersgd
exchange: gradients
compression: powersgd
powersgd_rank: 2
powersgd_min_rate: 10 # The first and last layers are small, and are sent exactly.

# What compression leaves out arrives late, which SGD and a few more epochs forgive.
num_epochs: 15
optimizer: sgd
learning_rate: 0.05
momentum: 0.9
nesterov: true
weight_decay: 5e-4
lr_schedule: one_cycle

# Average the gradients at every step, sending one thin factor in place of each matrix.
data_path: ../data/cifar-10-binary.tar.gz
shared_dir: ../output/powersgd
exchange: gradients
compression: powersgd
powersgd_rank: 2

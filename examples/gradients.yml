# Average the gradients at every step, as DistributedDataParallel does. Use a fast directory.
data_path: ../data/cifar-10-binary.tar.gz
shared_dir: ../output/gradients
exchange: gradients

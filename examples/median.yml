# The median of each weight, which a minority of faulty workers cannot drag away.
data_path: ../data/cifar-10-binary.tar.gz
shared_dir: ../output/median
strategy: median

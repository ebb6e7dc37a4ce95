# Average the models every 20 steps as well as at the end of each epoch.
data_path: ../data/cifar-10-binary.tar.gz
shared_dir: ../output/local_steps
local_steps: 20

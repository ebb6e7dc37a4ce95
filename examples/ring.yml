# Average with the two neighbours every four steps. There is no leader within an epoch.
data_path: ../data/cifar-10-binary.tar.gz
shared_dir: ../output/ring
topology: ring
local_steps: 4

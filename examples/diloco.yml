# DiLoCo (Douillard et al., 2023): some hundreds of local AdamW steps, and then an outer step with Nesterov
# momentum. Add compression: int8 to send less still.
data_path: ../data/cifar-10-binary.tar.gz
shared_dir: ../output/diloco
optimizer: adamw
local_epochs: 2
strategy: fedavgm
server_momentum: 0.9
server_nesterov: true
server_learning_rate: 0.7

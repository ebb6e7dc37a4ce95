# FedPer: the clients share a body, and each keeps a head for its own mix of classes.
# A client's model is model_<id>_final.safetensors. Judge it by its own-mix accuracy.
data_path: ../data/cifar-10-binary.tar.gz
shared_dir: ../output/fedper
partition: dirichlet
local_tensors: ['fc2.*']
best_by: own_mix_accuracy

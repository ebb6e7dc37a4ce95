# FedBN: each site keeps its own batch norm, which absorbs the differences between scanners.
# A site's model is model_<id>_final.safetensors.
data_path: ../data/cifar-10-binary.tar.gz
shared_dir: ../output/fedbn
model_name: Resnet18
local_steps: 10
local_tensors: ['bn1.*', '*.bn?.*', '*.downsample.1.*']

# ResNet-18 from ImageNet weights. Get them first: fedavg_fetch resnet18
data_path: ../data/cifar-10-binary.tar.gz
shared_dir: ../output/finetune_resnet18
model_name: Resnet18
precision: mixed
init_from: ../data/resnet18.safetensors
local_steps: 77
learning_rate: 0.003
lr_schedule: one_cycle
label_smoothing: 0.1
augment: [crop, flip]
crop_padding: 2

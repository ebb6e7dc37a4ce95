# The CIFAR form of ResNet-18: a 3x3 first layer and no early pooling. 11,173,962 parameters.
data_path: ../data/cifar-10-binary.tar.gz
shared_dir: ../output/cifar_resnet18
precision: mixed
augment: [crop, flip]
model_name: custom
layers:
  - &same64 {conv: {channels: 64, padding: 1, bias: false}}
  - batch_norm
  - relu
  - &unit64 {residual: {body: [*same64, batch_norm, relu, *same64, batch_norm]}}
  - relu
  - *unit64
  - relu

  - residual:
      body:
        - conv: {channels: 128, stride: 2, padding: 1, bias: false}
        - batch_norm
        - relu
        - &same128 {conv: {channels: 128, padding: 1, bias: false}}
        - batch_norm
      shortcut: [conv: {channels: 128, kernel: 1, stride: 2, bias: false}, batch_norm]
  - relu
  - residual: {body: [*same128, batch_norm, relu, *same128, batch_norm]}
  - relu

  - residual:
      body:
        - conv: {channels: 256, stride: 2, padding: 1, bias: false}
        - batch_norm
        - relu
        - &same256 {conv: {channels: 256, padding: 1, bias: false}}
        - batch_norm
      shortcut: [conv: {channels: 256, kernel: 1, stride: 2, bias: false}, batch_norm]
  - relu
  - residual: {body: [*same256, batch_norm, relu, *same256, batch_norm]}
  - relu

  - residual:
      body:
        - conv: {channels: 512, stride: 2, padding: 1, bias: false}
        - batch_norm
        - relu
        - &same512 {conv: {channels: 512, padding: 1, bias: false}}
        - batch_norm
      shortcut: [conv: {channels: 512, kernel: 1, stride: 2, bias: false}, batch_norm]
  - relu
  - residual: {body: [*same512, batch_norm, relu, *same512, batch_norm]}
  - relu

  - global_avg_pool
  - flatten
  - linear

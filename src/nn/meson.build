nn_sources = files(
  'build.c', 'clipping.c', 'layers/activation.c', 'layers/batch_norm.c', 'layers/convolution.c',
  'layers/convolution_build.c', 'layers/convolution_depthwise.c', 'layers/convolution_direct.c',
  'layers/convolution_examples.c', 'layers/convolution_image.c', 'layers/convolution_tiled.c',
  'layers/convolution_winograd.c', 'layers/dropout.c', 'layers/gate.c', 'layers/group_norm.c',
  'layers/in_blocks.c', 'layers/linear_sparse.c', 'layers/pool.c', 'layers/winograd_wave.c',
  'links.c', 'model.c', 'models/custom.c', 'models/efficientnet.c', 'models/resnet.c',
  'models/simple_cnn.c', 'network.c', 'parameter.c', 'plan.c',
)

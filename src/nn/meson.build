nn_sources = files(
  'build.c', 'clipping.c', 'layer.c', 'layers/activation.c', 'layers/batch_norm.c',
  'layers/convolution.c', 'layers/convolution_build.c', 'layers/convolution_depthwise.c', 'layers/convolution_direct.c',
  'layers/convolution_examples.c', 'layers/convolution_image.c', 'layers/convolution_tiled.c',
  'layers/convolution_winograd.c', 'layers/dropout.c', 'layers/gather.c', 'layers/group_norm.c',
  'layers/linear_sparse.c', 'layers/multiply.c', 'layers/pool.c', 'layers/reshape.c',
  'layers/winograd_wave.c', 'network.c', 'parameter.c', 'plan.c', 'weights.c',
)

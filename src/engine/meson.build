subdir('gpu/kernels')

engine_sources = files(
  'agreement.c', 'common.c', 'cpu.c', 'gpu/cuda.c', 'gpu/device.c', 'gpu/feed.c', 'gpu/gpu.c',
  'gpu/layers/convolution.c', 'gpu/layers/map.c', 'gpu/layers/move.c', 'gpu/layers/norm.c',
  'gpu/links.c', 'gpu/network.c', 'gpu/opencl.c', 'gpu/optimizer.c', 'gpu/parameters.c',
  'gpu/products.c', 'gpu/recordings.c', 'gpu/sums.c', 'score.c', 'types.c',
)

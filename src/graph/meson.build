graph_sources = files(
  'build.c', 'check.c', 'graph.c', 'json.c', 'links.c', 'model.c', 'models/custom.c',
  'models/efficientnet.c', 'models/resnet.c', 'models/simple_cnn.c', 'passes.c', 'window.c',
)

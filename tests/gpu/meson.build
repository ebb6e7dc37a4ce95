# With this folder in LD_LIBRARY_PATH, device_name: cuda runs on the fake.
fake_cuda = shared_module('cuda', 'fake_cuda.c', name_suffix: 'so.1', include_directories: includes,
  dependencies: cc.find_library('m'))
custom_target('libnvrtc.so.13', output: 'libnvrtc.so.13', command: ['ln', '-sf', 'libcuda.so.1', '@OUTPUT@'],
  depends: fake_cuda, build_by_default: true)
fake_cuda_folder = meson.current_build_dir()

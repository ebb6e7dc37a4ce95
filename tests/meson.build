# Sixteen lanes on plain instructions spill so much that a packager's -O3 -g would take minutes.
wide_kernels = static_library('kernels_wide', shared_kernels, own_product,
  c_args: [kernel_flags, '-DKERNEL_SET=wide', '-DLANES=16', '-O1', '-g0'],
  include_directories: includes)
support = static_library('support', 'support.c', dependencies: [internal, check])

subdir('gpu')

# Compiled once for the three programs that simulate.
world = static_library('world', 'sim/disk.c', 'sim/observer.c', 'sim/plan.c', 'sim/reference.c', 'sim/scenario.c',
  'sim/scheduler.c', dependencies: [internal, check])
wrapped = '-Wl,--wrap=calloc,--wrap=realloc,--wrap=strdup,--wrap=mmap64,--wrap=vasprintf'
long = ['allocations', 'faults', 'private_simulation', 'schemes', 'simulation'] # These start first.
units = {
  'aggregate': ['aggregate/test_aggregate.c'],
  'allocations': ['sim/test_allocations.c'],
  'checkpoint': ['checkpoint/test_checkpoint.c'],
  'cipher': ['privacy/test_cipher.c'],
  'combinations': ['config/test_combinations.c'],
  'compression': ['update/test_compression.c'],
  'config': ['config/test_config.c'],
  'data': ['data/test_data.c'],
  'federation': ['federation/test_federation.c'],
  'gpu': ['gpu/test_gpu.c'],
  'intervals': ['evaluate/test_intervals.c'],
  'kernels': ['kernels/test_kernels.c'],
  'labels': ['data/test_labels.c'],
  'layers': ['nn/test_layers.c'],
  'models': ['nn/test_models.c'],
  'privacy': ['privacy/test_privacy.c'],
  'private_simulation': ['sim/test_private_simulation.c'],
  'simulation': ['sim/test_simulation.c'],
  'storage': ['storage/test_storage.c'],
  'worker': ['worker/test_worker.c'],
}
if has_buckets
  units += {'sigv4': ['storage/test_sigv4.c']}
endif
foreach name, sources : units
  unit = executable('test_' + name, sources, link_with: [world, support, wide_kernels],
    c_args: '-DSOURCE_ROOT="@0@"'.format(meson.project_source_root()),
    link_args: name == 'allocations' ? wrapped : [], dependencies: [internal, check])
  test(name, unit, suite: 'unit', timeout: 900, priority: name in long ? 2 : 0,
    env: name == 'gpu' ? {'LD_LIBRARY_PATH': fake_cuda_folder} : {})
endforeach

foreach name : ['probe', 'probe_gpu', 'probe_layer', 'probe_loss']
  executable(name, 'oracle' / name + '.c', link_with: wide_kernels, dependencies: internal)
endforeach
executable('plant_study', 'cli/plant_study.c', dependencies: internal)
shared_module('entry_counter', 'cli/entry_counter.c', override_options: 'b_sanitize=none',
  dependencies: meson.get_compiler('c').find_library('dl', required: false))
foreach name : ['fixed_entropy', 'mount_shim']
  shared_module(name, 'cli' / name + '.c', override_options: 'b_sanitize=none')
endforeach
foreach name : ['line_fit', 'line_steps']
  executable(name, '../examples' / name + '.c', link_with: libfedavg, include_directories: includes)
endforeach

if get_option('fuzzers')
  executable('fuzz', 'fuzz/fuzz.c', c_args: fuzzing, link_args: '-fsanitize=fuzzer', dependencies: internal)
endif

foreach name : ['branches', 'compression', 'encrypted', 'evaluation', 'faults', 'gpu', 'limits', 'main_job', 'mounts',
    'own_data', 'privacy', 'scale', 'schemes', 'signed', 'stored_runs', 'studies', 'sweeps', 'systems', 'tools',
    'warnings', 'weights']
  test(name, find_program('cli' / name + '.sh'), protocol: 'tap', suite: name == 'faults' ? ['cli', 'slow'] : 'cli',
    priority: name in long ? 2 : 1, timeout: 1200,
    env: {'FEDAVG_BUILD': meson.project_build_root()})
endforeach

interface = static_library('interface', 'bridge.c', 'caller.c', 'epochs.c', 'preview.c', 'run.c',
  'simulation.c', 'sum.c', 'turns.c', 'whole_rounds.c', include_directories: includes, dependencies: core_dependencies,
  gnu_symbol_visibility: 'hidden', pic: true)

# A wheel can hold no links, so there the name has no version.
if get_option('wheel')
  shared_library('fedavg', link_whole: interface, link_with: core,
    dependencies: core_dependencies, install: true, install_dir: package)
  subdir_done()
endif

libfedavg = shared_library('fedavg', link_whole: interface, link_with: core,
  dependencies: core_dependencies, version: '1.3.0', install: true)

# A plain archive would export every internal name. So it is linked into one object first, in
# which the hidden names can be made local.
merged = custom_target(output: 'merged.o', input: [interface, core],
  command: [cc.cmd_array(), '-r', '-nostdlib', '-o', '@OUTPUT@', '-Wl,--whole-archive', '@INPUT@',
    '-Wl,--no-whole-archive'])
sealed = custom_target(output: 'fedavg.o', input: merged,
  command: [find_program('objcopy'), '--localize-hidden', '@INPUT@', '@OUTPUT@'])
libfedavg_static = static_library('fedavg', sealed, link_language: 'c', install: true)

install_headers('../../include/fedavg/fedavg.h', subdir: 'fedavg')
import('pkgconfig').generate(name: 'fedavg',
  description: 'Federated averaging through a shared directory',
  libraries: ['-L${libdir}', '-lfedavg'], libraries_private: ['-ldl', '-lm', '-pthread'],
  requires_private: ['jansson', 'libarchive', 'libdeflate', 'libsodium', 'yaml-0.1', 'zlib']
    + (has_buckets ? ['expat'] : []))

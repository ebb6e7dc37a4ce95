project('fedavg', 'c',
  version: '1.0.0',
  license: 'MIT',
  meson_version: '>= 0.61',
  default_options: ['c_std=c11', 'warning_level=2', 'buildtype=release'],
)

cc = meson.get_compiler('c')
add_project_arguments('-D_GNU_SOURCE', '-D_FILE_OFFSET_BITS=64',
  '-DFEDAVG_VERSION="@0@"'.format(meson.project_version()),
  cc.get_supported_arguments(
    '-Wshadow', '-Wstrict-prototypes', '-Wmissing-prototypes', '-Wvla', '-Wformat=2', '-Wundef',
    # Leaving the last members of a struct to zero is how optional ones are written here.
    '-Wno-missing-field-initializers',
    # Messages are cut to their buffers on purpose.
    '-Wno-format-truncation',
    # Outside the kernels, every machine must round alike: any of them may average a round.
    '-ffp-contract=off', '-fno-math-errno'),
  language: 'c')

core_dependencies = [
  cc.find_library('m'),
  dependency('threads'),
  dependency('jansson', version: '>= 2.14', include_type: 'system'),
  dependency('libarchive', include_type: 'system'),
  dependency('yaml-0.1', include_type: 'system'),
  dependency('zlib', include_type: 'system'),
]
engine_dependencies = core_dependencies + [
  dependency('libjpeg', include_type: 'system'),
  dependency('libpng', include_type: 'system'),
  dependency('libutf8proc', include_type: 'system'),
  dependency('openblas', include_type: 'system'),
]
includes = include_directories('include', 'src')

subdir('src')

# The programs go to the top of the build directory, so that it can be put on PATH.
tools = ['average', 'bench', 'convert', 'data', 'eval', 'inspect', 'launch', 'report', 'status', 'worker']
tool_support = static_library('tools', 'tools/command.c', 'tools/relay.c', 'tools/results.c',
  'tools/supervisor.c', dependencies: internal)
foreach tool : tools
  executable('fedavg_' + tool, 'tools' / tool + '.c',
    link_with: tool_support, dependencies: internal, install: true)
endforeach
configure_file(input: 'tools/fetch.sh', output: 'fedavg_fetch',
  configuration: {'VERSION': meson.project_version()},
  install_dir: get_option('bindir'), install_mode: 'rwxr-xr-x')

completions = get_option('datadir') / 'bash-completion/completions'
foreach tool : tools + ['fetch']
  install_data('tools/completion.bash', rename: 'fedavg_' + tool, install_dir: completions)
endforeach

subdir('src/library')
subdir('man')

install_data('config.yml.example', install_dir: get_option('datadir') / 'doc/fedavg')
install_subdir('examples', install_dir: get_option('datadir') / 'doc/fedavg')
install_subdir('docs', install_dir: get_option('datadir') / 'doc/fedavg')

check = dependency('check', required: get_option('tests'), include_type: 'system')
if check.found()
  subdir('tests')
endif

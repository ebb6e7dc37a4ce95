project('fedavg', 'c',
  version: '1.0.0',
  license: 'MIT',
  meson_version: '>= 0.61',
  default_options: ['c_std=c11', 'warning_level=2', 'buildtype=release'],
)

cc = meson.get_compiler('c')
if cc.get_id() == 'gcc' and cc.version().version_compare('< 8')
  error('GCC 8 or later is needed. Name one in CC, or use conda as docs/clusters.md shows.')
endif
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
  dependency('jansson', version: '>= 2.13', include_type: 'system'),
  dependency('libarchive', include_type: 'system'),
  dependency('libdeflate', include_type: 'system'), # Its CRC-32 is many times as fast as zlib's.
  dependency('libsodium', version: '>= 1.0.18', include_type: 'system'),
  dependency('yaml-0.1', include_type: 'system'),
  dependency('zlib', include_type: 'system'),
]

# Of libcurl only the headers: it is loaded when a bucket is named.
libcurl = dependency('libcurl', required: get_option('buckets'), include_type: 'system')
expat = dependency('expat', required: get_option('buckets'), include_type: 'system')
has_buckets = libcurl.found() and expat.found()
if has_buckets
  core_dependencies += [libcurl.partial_dependency(compile_args: true, includes: true), expat,
    cc.find_library('dl', required: false)]
endif
add_project_arguments('-DHAVE_BUCKETS=@0@'.format(has_buckets.to_int()), language: 'c')
summary('Buckets (libcurl, Expat)', has_buckets, bool_yn: true)

# Fedora and its kin ship OpenBLAS without a .pc file, and keep its headers in a folder of their own.
openblas = dependency('openblas', required: false, include_type: 'system')
cblas_header = 'cblas.h'
if not openblas.found()
  openblas = cc.find_library('openblas', required: false)
  if cc.has_header('openblas/cblas.h')
    cblas_header = 'openblas/cblas.h'
  endif
  if not openblas.found() or not cc.has_header_symbol(cblas_header, 'openblas_get_parallel')
    error('OpenBLAS was not found. Install libopenblas-dev (Debian, Ubuntu) or openblas-devel',
      '(Fedora, Rocky), or name its folders in CPATH and LIBRARY_PATH.')
  endif
endif
add_project_arguments('-DCBLAS_HEADER=<@0@>'.format(cblas_header), language: 'c')

cc.has_header('stb/stb_image.h', required: true)

engine_dependencies = core_dependencies + [
  cc.find_library('dl', required: false),
  dependency('libjpeg', include_type: 'system'),
  dependency('libpng', include_type: 'system'),
  dependency('libtiff-4', include_type: 'system'),
  dependency('libwebpdemux', include_type: 'system'),
  dependency('libwebp', include_type: 'system'),
  cc.find_library('gif', has_headers: 'gif_lib.h'),
  dependency('libutf8proc', include_type: 'system'),
  cc.find_library('csv', has_headers: 'csv.h'),
  openblas,
]
includes = include_directories('include', 'src')

subdir('src')

# The programs go to the top of the build directory, so that it can be put on PATH.
tools = ['average', 'bench', 'convert', 'data', 'eval', 'inspect', 'launch', 'privacy',
  'report', 'site', 'status', 'worker']
tool_support = static_library('tools', 'tools/command.c', 'tools/relay.c', 'tools/results.c',
  'tools/single_step.c', 'tools/supervisor.c', 'tools/sweep.c', 'tools/sweep_plan.c',
  dependencies: internal)
programs = get_option('bindir')
if get_option('wheel')
  subdir('python')
  programs = package / 'bin'
endif
foreach tool : tools
  executable('fedavg_' + tool, 'tools' / tool + '.c',
    link_with: tool_support, dependencies: internal, install: true, install_dir: programs)
endforeach
configure_file(input: 'tools/fetch.sh', output: 'fedavg_fetch',
  configuration: {'VERSION': meson.project_version()},
  install_dir: programs, install_mode: 'rwxr-xr-x')

# In a wheel, datadir stands for the root of the environment.
share = get_option('wheel') ? get_option('datadir') / 'share' : get_option('datadir')
completions = share / 'bash-completion/completions'
foreach tool : tools + ['fetch']
  install_data('tools/completion.bash', rename: 'fedavg_' + tool, install_dir: completions)
endforeach

subdir('src/library')
subdir('man')

install_data('config.yml.example', install_dir: share / 'doc/fedavg')
install_subdir('examples', install_dir: share / 'doc/fedavg')
install_subdir('docs', install_dir: share / 'doc/fedavg')

check = dependency('check', required: get_option('tests'), include_type: 'system')
if check.found()
  subdir('tests')
endif

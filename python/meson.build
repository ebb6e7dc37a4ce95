package = import('python').find_installation().get_install_dir(pure: false) / 'fedavg'
install_subdir('fedavg', install_dir: package, strip_directory: true,
  exclude_directories: ['__pycache__', '_export/__pycache__'])

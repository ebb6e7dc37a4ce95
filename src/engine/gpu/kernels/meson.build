# The kernels are compiled on the user's machine, so they go into the programs as one string.
source = ''
foreach name : ['prelude.cl', '../../../kernels/activation.h', 'arguments.h', 'team.cl', 'batch.cl',
    'window.cl', 'map.cl', 'norm.cl', 'update.cl', 'product.cl']
  source += import('fs').read(name)
endforeach
quoted = '"' + source.replace('\\', '\\\\').replace('"', '\\"').replace('\n', '\\n') + '"'
configure_file(output: 'source.h', configuration: {'KERNEL_SOURCE': quoted})

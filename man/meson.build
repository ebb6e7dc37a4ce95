foreach tool : tools + ['fetch']
  install_man('fedavg_' + tool + '.1')
endforeach
install_man('libfedavg.3', 'fedavg-config.5', 'fedavg-protocol.7')

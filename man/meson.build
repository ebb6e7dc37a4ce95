pages = ['libfedavg.3', 'fedavg-config.5', 'fedavg-privacy.7', 'fedavg-protocol.7']
foreach tool : tools + ['fetch']
  pages += 'fedavg_' + tool + '.1'
endforeach
foreach page : pages
  if get_option('wheel')
    install_data(page, install_dir: share / 'man' / ('man' + page.split('.')[1]))
  else
    install_man(page)
  endif
endforeach

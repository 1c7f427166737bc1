connector: moriio
transfer_mode: write # read if the engines set read_mode
prefill:
  - url: http://192.0.2.10:8010
    name: prefill-0
    remote_host: 192.0.2.10 # where the decode engines reach it; default: the URL's host
    remote_handshake_port: 6301
    remote_notify_port: 61005
    tp_size: 8
decode:
  # One engine across two nodes, with eight data-parallel ranks on each.
  - url: http://192.0.2.20:8020
    tp_size: 1
    dp_size: 16
    dp_size_local: 8
    remote_hosts: [192.0.2.20, 192.0.2.21]

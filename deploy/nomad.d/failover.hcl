# For /etc/nomad.d on every server and client, from Nomad 1.10.
# An agent gives up a connection to a dead machine after 5 s, and not after 40 s.
rpc {
  keep_alive_interval      = "2s"
  connection_write_timeout = "3s"
}

# For /etc/nomad.d on the servers, once EVERY client runs the guard and starts through nomad-csi.
# A new leader finds a dead node after this long, and not after 5 minutes. A guard gets its node's
# heartbeat to the new leader in time, which a client alone may not.
server {
  failover_heartbeat_ttl = "20s"
}

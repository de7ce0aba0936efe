# nomad-csi's config. Every setting has a default; docs/reference/configuration.md lists them.
# Keep this file out of Nomad's own config directory, where the agent would refuse it.

# nomad {
#   token_file = "token"
# }

# plugin "*" {
#   release_after  = "never"
#   replace_broken = true
# }

# guard {
#   watchdog    = "/dev/watchdog"
#   pause_limit = "10m"
# }

# failover {
#   purge_off_nodes     = false
#   replace_sleeping    = false
#   reject_dead_servers = false
# }

# notify "phone" {
#   url    = "https://ntfy.example.org/my-topic"
#   format = "ntfy"
# }

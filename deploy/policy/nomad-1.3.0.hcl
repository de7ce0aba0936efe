# The least that a nomad-csi watcher needs on Nomad 1.3.
namespace "*" {
  capabilities = ["csi-mount-volume", "list-jobs", "read-job"]
}

node {
  policy = "read"
}

plugin {
  policy = "read"
}

# The servers' heartbeat settings, to check the guards against.
agent {
  policy = "read"
}

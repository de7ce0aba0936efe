# The least that a nomad-csi watcher needs on Nomad 1.11.2 and later.
namespace "*" {
  capabilities = ["csi-mount-volume", "list-jobs", "read-job", "evaluate-job"]
}

# A rule for one namespace replaces the rule above, so it repeats what is needed to see into it.
namespace "nomad-csi" {
  capabilities = ["csi-mount-volume", "read-job"]

  variables {
    path "*" {
      capabilities = ["list", "read", "write", "destroy"]
    }
  }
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

# For an operator: all that look.hcl allows, and detach, out-of-service, drain, pause, drill, and the
# commands for volumes and jobs. Its holder can take a disk from a running task, and run any job.
# Needs Nomad 1.4 or later.
namespace "*" {
  capabilities = [
    "list-jobs", "read-job", "submit-job", "alloc-lifecycle", "read-logs",
    "csi-list-volume", "csi-read-volume", "csi-write-volume", "csi-mount-volume",
  ]
}

# A rule for one namespace replaces the rule above, so it repeats what is needed to see into it.
namespace "nomad-csi" {
  capabilities = ["read-job", "csi-mount-volume"]

  variables {
    path "*" {
      capabilities = ["list", "read", "write", "destroy"]
    }
  }
}

# A drill's writer is this program, which "csi setup" offers as a host volume.
host_volume "nomad-csi" {
  policy = "read"
}

node {
  policy = "write"
}

plugin {
  policy = "read"
}

agent {
  policy = "read"
}

# For a person who looks: the doctor, protection, history, status and the page. It changes nothing.
# Needs Nomad 1.4 or later.
namespace "*" {
  capabilities = ["list-jobs", "read-job", "csi-list-volume", "csi-read-volume"]
}

# A rule for one namespace replaces the rule above, so it repeats what is needed to see into it.
namespace "nomad-csi" {
  capabilities = ["read-job", "csi-read-volume"]

  variables {
    path "*" {
      capabilities = ["list", "read"]
    }
  }
}

node {
  policy = "read"
}

plugin {
  policy = "read"
}

agent {
  policy = "read"
}

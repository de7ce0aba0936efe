# Give the watcher's token this beside the policy for its release, for a failover in seconds.
# docs/how-to/acls-and-tls.md says what each right is for, and what else it allows.
namespace "*" {
  capabilities = ["alloc-lifecycle"]
}

node {
  policy = "write"
}

agent {
  policy = "write"
}

# Runs the watcher as a Nomad job, with its workload identity for a token. Needs Nomad 1.6 or later.
# Run it away from the nodes whose volumes it guards: it cannot fail over its own node.

variable "binary" {
  description = "Where nomad-csi is installed on the clients."
  default     = "/usr/bin/nomad-csi"
}

variable "driver" {
  description = "raw_exec lets it read certificates and run fence agents anywhere on the client."
  default     = "exec"
}

variable "config" {
  description = "The text of the config file. With TLS it needs rpc_tls = true and a client certificate."
  default     = "# The defaults."
}

job "nomad-csi" {
  datacenters = ["*"]

  group "watcher" {
    restart {
      mode = "delay"
    }

    task "watch" {
      driver = var.driver

      identity {
        env = true
      }

      env {
        NOMAD_ADDR = "unix://${NOMAD_SECRETS_DIR}/api.sock"
      }

      template {
        data        = var.config
        destination = "secrets/nomad-csi.hcl"
      }

      config {
        command = var.binary
        args    = ["csi", "watch", "-config", "${NOMAD_SECRETS_DIR}/nomad-csi.hcl"]
      }

      resources {
        cpu    = 100
        memory = 256
      }
    }
  }
}

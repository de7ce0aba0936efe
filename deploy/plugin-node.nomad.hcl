# Runs a CSI driver's node plugin on every client. Their Docker driver needs allow_privileged = true.
# As a system job it is the last thing that a drain stops.

variable "plugin_id" {
  description = "The name that volume files give as plugin_id. Use the same in both jobs, and never change it."
  type        = string
}

variable "image" {
  description = "The driver's image, with a fixed tag."
  type        = string
}

variable "args" {
  description = "The driver's arguments. Its socket is /csi/csi.sock, which CSI_ENDPOINT names too."
  type        = list(string)
  default     = []
}

variable "volumes" {
  description = "Paths of the host that the driver needs, each as host:container."
  type        = list(string)
  default     = []
}

variable "capabilities" {
  description = "Linux capabilities, if the driver can do with those alone. With none it runs privileged, as most need to."
  type        = list(string)
  default     = []
}

variable "datacenters" {
  type    = list(string)
  default = ["dc1"]
}

job "csi-node" {
  datacenters = var.datacenters
  type        = "system"
  priority    = 90

  group "node" {
    task "plugin" {
      driver = "docker"

      config {
        image        = var.image
        args         = var.args
        volumes      = var.volumes
        network_mode = "host"
        privileged   = length(var.capabilities) == 0
        cap_add      = var.capabilities
      }

      csi_plugin {
        id        = var.plugin_id
        type      = "node"
        mount_dir = "/csi"
      }

      resources {
        cpu    = 100
        memory = 256
      }
    }
  }
}

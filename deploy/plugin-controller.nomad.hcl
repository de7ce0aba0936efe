# Runs two controllers of a CSI driver on different nodes, so that one is left to detach a dead node's disks.
# Add the driver's credentials in a template block. docs/how-to/cloud-disks.md says more.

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

variable "datacenters" {
  type    = list(string)
  default = ["dc1"]
}

job "csi-controller" {
  datacenters = var.datacenters
  priority    = 90

  constraint {
    distinct_hosts = true
  }

  update {
    max_parallel = 1
  }

  group "controller" {
    count = 2

    task "plugin" {
      driver = "docker"

      config {
        image        = var.image
        args         = var.args
        volumes      = var.volumes
        network_mode = "host"
      }

      csi_plugin {
        id        = var.plugin_id
        type      = "controller"
        mount_dir = "/csi"
      }

      resources {
        cpu    = 100
        memory = 256
      }
    }
  }
}

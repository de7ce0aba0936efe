# Every part of the grammar, in the odd forms that Nomad reads correctly.
type         = "CSI"
ID           = "db"
name         = "db"
namespace    = "default"
PLUGIN_ID    = "san"
external_id  = "disk-7"
capacity_min = "1.5 GiB"
capacity_max = 20000000000

capability {
  access_mode = "single-node-writer", attachment_mode = "file-system"
}

capability = {
  access_mode     = "single-node-reader-only"
  attachment_mode = "file-system"
}

mount_options {
  fs_type     = "ext4"
  mount_flags = ["noatime", "password=it's \"$5\""]
}

secrets {
  password = "a\\b “c” ü # not a comment"
  key = <<-PEM
    first 'line'
      second
    PEM
}

parameters {
  "csi.storage.k8s.io/fstype" = "ext4"
  sub.dir-name                = "${pvc.metadata.name}"
  iops                        = 3000
  empty                       = ""
}

/* Later blocks merge into earlier ones. */
parameters {
  tier = "hot"
}

context {
  server = "nas.example.com" // where it is
}

topology_request {
  required {
    topology { segments { rack = "r1", zone = "a" } }
    topology { segments { rack = "r2" } }
  }
  preferred {
    topology { segments { rack = "r1", zone = "a" } }
  }
}

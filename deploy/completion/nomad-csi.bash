complete -C nomad-csi nomad-csi

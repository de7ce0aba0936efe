# deploy/package.sh sets the variables.
name: nomad-csi
version: ${VERSION}
arch: ${ARCH}
section: admin
maintainer: The nomad-csi project
license: MPL-2.0
description: |
  stand-in for nomad that repairs its CSI subsystem
  Frees the volume claims of dead nodes and collected allocations, and explains
  the rest. It needs a stock nomad binary, and changes nothing until it is run.
suggests: [fence-agents]
umask: 0o022
contents:
  - { src: "${BINARY}", dst: /usr/bin/nomad-csi, expand: true, file_info: { mode: 0o755 } }
  - { src: deploy/config.hcl, dst: /etc/nomad-csi/config.hcl, type: config|noreplace, file_info: { mode: 0o640 } }
  - { src: deploy/nomad-csi-guard.service, dst: /usr/lib/systemd/system/ }
  - { src: deploy/nomad-csi-guard.conf, dst: /usr/lib/systemd/system/nomad.service.d/ }
  - { src: deploy/completion/nomad-csi.bash, dst: /usr/share/bash-completion/completions/nomad-csi }
  - { src: deploy/completion/nomad-csi.fish, dst: /usr/share/fish/vendor_completions.d/ }
  - { src: deploy/completion/nomad-csi.zsh, dst: /usr/share/zsh/vendor-completions/_nomad-csi, packager: deb }
  - { src: deploy/completion/nomad-csi.zsh, dst: /usr/share/zsh/site-functions/_nomad-csi, packager: rpm }
  - { src: deploy/nomad-csi.conf, dst: /usr/share/nomad-csi/ }
  - { src: deploy/*.nomad.hcl, dst: /usr/share/nomad-csi/ }
  - { src: deploy/alerts.yml, dst: /usr/share/nomad-csi/ }
  - { src: deploy/policy/*.hcl, dst: /usr/share/nomad-csi/policy/ }
  - { src: deploy/nomad.d/*.hcl, dst: /usr/share/nomad-csi/nomad.d/ }
  - { src: docs, dst: /usr/share/doc/nomad-csi/docs, type: tree }
  - { src: ./*.md, dst: /usr/share/doc/nomad-csi/ }
  - { src: LICENSE, dst: /usr/share/doc/nomad-csi/ }
scripts:
  postinstall: deploy/scripts/postinst
  preremove: deploy/scripts/prerm
  postremove: deploy/scripts/postrm

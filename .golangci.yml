version: "2"

run:
  build-tags: [soak, guards, mutants, compare, guest, upgrade, packages, bed]

linters:
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - errorlint
    - misspell
    - nilerr
    - predeclared
    - revive
    - unconvert
    - unparam
    - wastedassign
  settings:
    # Imports point down the table in docs/contributing/development.md.
    depguard:
      rules:
        types:
          list-mode: lax
          files: ["${base-path}/api/*.go", "${base-path}/nomad/structs/*.go", "${base-path}/helper/*/*.go", "!$test"]
          deny:
            - pkg: github.com/nomad-csi/nomad-csi/
        no-io:
          list-mode: lax
          files: ["${base-path}/nomad/acl/*.go", "${base-path}/nomad/state/*.go", "${base-path}/nomad/wire/*.go", "${base-path}/nomad/records/*.go", "${base-path}/nomad/outage/*.go", "${base-path}/nomad/volumewatcher/decide/*.go", "!$test"]
          allow:
            - github.com/nomad-csi/nomad-csi/nomad/structs
            - github.com/nomad-csi/nomad-csi/nomad/state
            - github.com/nomad-csi/nomad-csi/nomad/outage
          deny:
            - pkg: github.com/nomad-csi/nomad-csi/
            - pkg: context
            - pkg: net
            - pkg: os
        verdicts:
          list-mode: lax
          files: ["${base-path}/nomad/health/*.go", "${base-path}/nomad/jobcheck/*.go", "!$test"]
          allow:
            - github.com/nomad-csi/nomad-csi/helper/text
            - github.com/nomad-csi/nomad-csi/nomad/structs
            - github.com/nomad-csi/nomad-csi/nomad/volumewatcher/decide
          deny:
            - pkg: github.com/nomad-csi/nomad-csi/
            - pkg: context
            - pkg: net
            - pkg: os
        lease:
          list-mode: strict
          files: ["${base-path}/client/guard/lease/*.go", "!$test"]
          allow: [cmp, fmt, maps, slices, time, github.com/nomad-csi/nomad-csi/nomad/structs]
        guard:
          list-mode: lax
          files: ["${base-path}/client/**", "!$test"]
          allow:
            - github.com/nomad-csi/nomad-csi/client
            - github.com/nomad-csi/nomad-csi/helper
            - github.com/nomad-csi/nomad-csi/nomad/rpc
            - github.com/nomad-csi/nomad-csi/nomad/structs
          deny:
            - pkg: github.com/nomad-csi/nomad-csi/
        readers:
          list-mode: lax
          files: ["${base-path}/nomad/rpc/*.go", "${base-path}/nomad/mirror/*.go", "${base-path}/nomad/events/*.go", "${base-path}/nomad/evidence/*.go", "${base-path}/nomad/doctor/*.go", "${base-path}/nomad/protection/*.go", "${base-path}/nomad/history/*.go", "${base-path}/nomad/notify/*.go", "${base-path}/nomad/snapshot/*.go", "${base-path}/nomad/volumespec/*.go", "!$test"]
          deny:
            - pkg: github.com/nomad-csi/nomad-csi/nomad/executor
            - pkg: github.com/nomad-csi/nomad-csi/nomad/plugins
            - pkg: github.com/nomad-csi/nomad-csi/nomad/volumewatcher$
            - pkg: github.com/nomad-csi/nomad-csi/nomad/operations
            - pkg: github.com/nomad-csi/nomad-csi/command
        writers:
          list-mode: lax
          files: ["${base-path}/nomad/executor/*.go", "${base-path}/nomad/plugins/*.go", "!$test"]
          deny:
            - pkg: github.com/nomad-csi/nomad-csi/nomad/volumewatcher$
            - pkg: github.com/nomad-csi/nomad-csi/nomad/operations
            - pkg: github.com/nomad-csi/nomad-csi/command
        loop:
          list-mode: lax
          files: ["${base-path}/nomad/volumewatcher/*.go", "!$test"]
          deny:
            - pkg: github.com/nomad-csi/nomad-csi/nomad/operations
            - pkg: github.com/nomad-csi/nomad-csi/command
        operations:
          list-mode: lax
          files: ["${base-path}/nomad/operations/*.go", "!$test"]
          deny:
            - pkg: github.com/nomad-csi/nomad-csi/command
        setup-and-drill:
          list-mode: lax
          files: ["${base-path}/setup/*.go", "${base-path}/drill/**", "!$test"]
          deny:
            - pkg: github.com/nomad-csi/nomad-csi/nomad/executor
            - pkg: github.com/nomad-csi/nomad-csi/nomad/volumewatcher$
            - pkg: github.com/nomad-csi/nomad-csi/command$
        commands:
          list-mode: lax
          files: ["${base-path}/command/*.go", "!$test"]
          deny:
            - pkg: github.com/nomad-csi/nomad-csi/nomad/executor
            - pkg: github.com/nomad-csi/nomad-csi/nomad/mirror
            - pkg: github.com/nomad-csi/nomad-csi/nomad/volumewatcher
        product:
          list-mode: lax
          files: ["$all", "!${base-path}/e2e/**", "!$test"]
          deny:
            - pkg: github.com/nomad-csi/nomad-csi/e2e
            - pkg: github.com/nomad-csi/nomad-csi/nomad/simtest
  exclusions:
    presets:
      - std-error-handling

formatters:
  enable:
    - gofmt
    - goimports

issues:
  max-issues-per-linter: 0
  max-same-issues: 0

# Example Prometheus rules. Scrape /v1/csi/metrics of every watcher, as the job "nomad-csi".
groups:
  - name: nomad-csi
    rules:
      - alert: NomadCSIJobDown
        expr: max(nomad_csi_longest_outage_seconds) >= 30
        annotations:
          summary: A job has been unable to write to its volume for 30 s. Run "nomad-csi csi status".
      - alert: NomadCSIBlind
        expr: nomad_csi_blind_seconds >= 30
        annotations:
          summary: The watcher at {{ $labels.instance }} cannot see, so a job may be down with nobody told. See its log.
      - alert: NomadCSIDiskMissing
        expr: max(nomad_csi_missing_disks) > 0
        annotations:
          summary: A running task has lost its disk. Run "nomad-csi csi doctor".
      - alert: NomadCSIClaimHeld
        expr: max(nomad_csi_oldest_held_claim_seconds) > 600
        annotations:
          summary: A volume claim has waited over ten minutes to go. Run "nomad-csi csi doctor".
      - alert: NomadCSIStorm
        expr: max(nomad_csi_held_claims{reason="storm"}) > 0
        annotations:
          summary: Many nodes fell silent together, and their volumes wait for an operator.
      - alert: NomadCSIGuardDoesNotCount
        expr: max(nomad_csi_guard_nodes{state="window-too-long"}) > 0
        annotations:
          summary: A guard would stop its node's writes too late. Run "nomad-csi csi doctor".
      - alert: NomadCSIUnprotected
        expr: max by (outcome) (nomad_csi_unprotected_volumes) > 0
        for: 1h
        annotations:
          summary: A node's failure would end in {{ $labels.outcome }} for some volume. Run "nomad-csi csi protection".
      - alert: NomadCSIDetachOwed
        expr: max(nomad_csi_owed_detaches) > 0
        for: 30m
        annotations:
          summary: A disk may still be attached to a host that has no claim on it.
      - alert: NomadCSINotWatching
        expr: absent(nomad_csi_leading == 1) or time() - max(nomad_csi_last_sync_timestamp_seconds) > 120
        for: 2m
        annotations:
          summary: No watcher is acting, or none can read from Nomad.
      - alert: NomadCSIPaused
        expr: max(nomad_csi_paused) == 1
        for: 2h
        annotations:
          summary: The watchers are still paused. Run "nomad-csi csi resume".
      - alert: NomadCSIErrors
        expr: sum by (operation) (increase(nomad_csi_errors_total[10m])) > 5
        for: 10m
        annotations:
          summary: The watcher's {{ $labels.operation }} operations keep failing. See its log.

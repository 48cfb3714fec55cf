# Prometheus rules for the metrics of `gpuform serve`, whose scrape job they call "gpuform".
# One cause is one alert, however many hosts have it, and however many `serve` processes of the job
# watch them. That is why each rule first takes the `max without (instance)`.
groups:
  - name: gpuform
    rules:
      - alert: GpuformDriftBreaksStack
        expr: max without (instance) (gpuform_drift_hosts{breaks="true"}) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.summary }}, on {{ $value }} host(s)"
          description: Something fails, or will at its next start. `gpuform drift` says what.

      - alert: GpuformDrift
        expr: max without (instance) (gpuform_drift_hosts{breaks="false"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.summary }}, on {{ $value }} host(s)"
          description: It breaks nothing. Undo it with `gpuform apply`, or see `gpuform drift accept`.

      # An agent that any one `serve` hears is not silent.
      - alert: GpuformAgentsSilent
        expr: |
          count by (job) (
            max without (instance) (gpuform_host_state{state="unreachable"})
            unless on (job, host) gpuform_host_state{state!~"unreachable|connecting"}
            unless on (job, host) time() - gpuform_host_last_heard_timestamp_seconds <= 120
            unless on (job, host) max_over_time(gpuform_host_in_rollout[2m]) == 1
          )
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} agent(s) do not answer"
          description: Drift there goes unseen. `gpuform status` says why.

      - alert: GpuformHostsFailed
        expr: max without (instance) (gpuform_hosts{state="failed"}) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} host(s) do not verify"
          description: "`gpuform status` shows the checks that fail."

      - alert: GpuformHostsStayPending
        expr: |
          count by (job) (
            max without (instance) (gpuform_host_state{state="pending"})
            and max without (instance) (gpuform_host_state offset 30m)
          )
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} host(s) have been pending for 30 minutes"
          description: A change was interrupted, or a check cannot tell. `gpuform status` says which.

      - alert: GpuformRepairBackedOff
        expr: count by (job) (max without (instance) (gpuform_host_repair_trouble) == 1)
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Automatic repair has failed or backed off on {{ $value }} host(s)"
          description: Another tool may keep undoing it. `gpuform drift` says more.

      - alert: GpuformWatchIsLate
        expr: count by (job) (max without (instance) (gpuform_host_watch_trouble) == 1)
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} host(s) may notice changes late"
          description: "`gpuform drift` says why."

      - alert: GpuformWebhookFails
        expr: gpuform_webhook_waiting > 0 or increase(gpuform_webhook_dropped_total[30m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The webhook does not take gpuform's alerts
          description: The log of `gpuform serve` says why.

      - alert: GpuformHistoryIsNotStored
        expr: max without (instance) (gpuform_store_failing) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: gpuform serve cannot write to its state folder or its database
          description: Its log says why.

      - alert: GpuformInventoryIsNotFollowed
        expr: max without (instance) (gpuform_inventory_failing) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: gpuform serve cannot use its changed inventory
          description: It watches the hosts that it had, and no new ones. Its log says why.

      # This fires for each process, since the others of the job may watch other hosts.
      - alert: GpuformServeIsDown
        expr: up{job="gpuform"} == 0 or absent(up{job="gpuform"})
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: gpuform serve does not answer
          description: Unless another watches its hosts, no drift and no silent agent is reported.

  # The metrics count each host's GPUs. `gpuform doctor` and the dashboard name the GPU.
  - name: gpuform-gpus
    rules:
      - alert: GpuformGpuIsLost
        expr: count by (job) (max without (instance) (gpuform_host_gpus_lost) > 0)
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} host(s) have a GPU that cannot be opened"
          description: "`gpuform doctor` says which GPU, and what to do."

      - alert: GpuformGpuIsGone
        expr: |
          count by (job) (
            max without (instance) (gpuform_host_gpus < max_over_time(gpuform_host_gpus[1d]))
          )
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} host(s) have fewer GPUs than they had in the last day"
          description: "`gpuform status --table` shows the hosts."

      - alert: GpuformFabricIsNotReady
        expr: |
          count by (job) (
            max without (instance, state) (gpuform_host_gpus_fabric{state!="ready"})
          )
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} host(s) have GPUs that have not joined the NVSwitch fabric"
          description: CUDA does not start on those GPUs. `gpuform doctor` says why.

      - alert: GpuformGpuNeedsRecovery
        expr: |
          count by (job, action) (
            max without (instance) (gpuform_host_gpus_recovery{action!="none"})
          )
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The driver asks for a recovery ({{ $labels.action }}) on {{ $value }} host(s)"
          description: "`gpuform doctor` says which GPU, and what to do."

      - alert: GpuformGpuRemapFailed
        expr: count by (job) (max without (instance) (gpuform_host_gpus_remap_failed) > 0)
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} host(s) have a GPU that could not replace a bad row of memory"
          description: A reset does not mend that. Have the GPU examined.

      - alert: GpuformGpuMemoryErrors
        expr: |
          count by (job) (max without (instance) (
            gpuform_host_gpu_uncorrected_errors > 0 or gpuform_host_gpus_remap_pending > 0
          ))
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} host(s) have uncorrected GPU memory errors, or a row to replace"
          description: Drain the host and reset the GPU. `gpuform doctor` says which.

      - alert: GpuformGpuLinksAreDown
        expr: |
          count by (job) (max without (instance) (
            gpuform_host_gpu_fewest_nvlinks < max_over_time(gpuform_host_gpu_fewest_nvlinks[1d])
            or gpuform_host_gpu_fewest_peers < max_over_time(gpuform_host_gpu_fewest_peers[1d])
          ))
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} host(s) have fewer NVLinks or peers than they had in the last day"
          description: Work that spans GPUs is slower there, or fails.

      # An Xid stays in the log after a reset has dealt with it, so only a new one counts.
      - alert: GpuformGraveXid
        expr: |
          count by (job, device, class, code) (max without (instance) (
            gpuform_host_xids{class=~"reset|reboot"}
            unless gpuform_host_xids <= gpuform_host_xids offset 1h
          ))
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Xid {{ $labels.code }}, which calls for a {{ $labels.class }}, on {{ $value }} host(s)"
          description: "`gpuform doctor` says which GPU, and what to do."

# Prometheus rules for the metrics of `gpuform serve`, whose scrape job they call "gpuform".
# One cause is one alert, however many hosts have it.
groups:
  - name: gpuform
    rules:
      - alert: GpuformDriftBreaksStack
        expr: gpuform_drift_hosts{breaks="true"} > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.summary }}, on {{ $value }} host(s)"
          description: Something fails, or will at its next start. `gpuform drift` says what.

      - alert: GpuformDrift
        expr: gpuform_drift_hosts{breaks="false"} > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.summary }}, on {{ $value }} host(s)"
          description: It breaks nothing. Undo it with `gpuform apply`, or see `gpuform drift accept`.

      - alert: GpuformAgentsSilent
        expr: |
          count by (job, instance) (
            gpuform_host_state{state="unreachable"}
            and on (job, instance, host) time() - gpuform_host_last_heard_timestamp_seconds > 120
            unless on (job, instance, host) max_over_time(gpuform_host_in_rollout[2m]) == 1
          )
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} agent(s) do not answer"
          description: Drift there goes unseen. `gpuform status` says why.

      - alert: GpuformHostsFailed
        expr: gpuform_hosts{state="failed"} > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} host(s) do not verify"
          description: "`gpuform status` shows the checks that fail."

      - alert: GpuformHostsStayPending
        expr: |
          count by (job, instance) (
            gpuform_host_state{state="pending"} and gpuform_host_state offset 30m
          )
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} host(s) have been pending for 30 minutes"
          description: A change was interrupted, or a check cannot tell. `gpuform status` says which.

      - alert: GpuformRepairBackedOff
        expr: count by (job, instance) (gpuform_host_repair_trouble == 1)
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Automatic repair has failed or backed off on {{ $value }} host(s)"
          description: Another tool may keep undoing it. `gpuform drift` says more.

      - alert: GpuformWatchIsLate
        expr: count by (job, instance) (gpuform_host_watch_trouble == 1)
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
        expr: gpuform_store_failing == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: gpuform serve cannot write to its state folder
          description: Its log says why.

      - alert: GpuformServeIsDown
        expr: up{job="gpuform"} == 0 or absent(up{job="gpuform"})
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: gpuform serve does not answer
          description: No drift and no silent agent is being reported.

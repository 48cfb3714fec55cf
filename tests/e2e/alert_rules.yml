# For `promtool test rules`: when each rule in deploy/ fires, and when it does not.
rule_files: [../../deploy/gpuform-alerts.yml]
tests:
  - name: a cause on forty hosts is one alert, and harmless drift waits longer
    interval: 1m
    input_series:
      - {series: 'gpuform_drift_hosts{breaks="true",summary="a link is gone"}', values: 40x5 stale}
      - {series: 'gpuform_drift_hosts{breaks="false",summary="a file is new"}', values: 1x20}
      - {series: 'up{job="gpuform"}', values: 1x20}
    alert_rule_test:
      - eval_time: 2m
        alertname: GpuformDriftBreaksStack
        exp_alerts:
          - exp_labels: {severity: critical, breaks: "true", summary: a link is gone}
            exp_annotations:
              summary: a link is gone, on 40 host(s)
              description: Something fails, or will at its next start. `gpuform drift` says what.
    promql_expr_test:
      - {eval_time: 10m, expr: 'ALERTS{alertstate="firing"}', exp_samples: []}
      - eval_time: 16m
        expr: &firing count by (alertname) (ALERTS{alertstate="firing"})
        exp_samples: [{labels: '{alertname="GpuformDrift"}', value: 1}]

  - name: a host may be pending for half an hour
    interval: 1m
    input_series:
      - {series: 'gpuform_host_state{host="a",state="pending"}', values: 1x40}
      - {series: 'up{job="gpuform"}', values: 1x40}
    promql_expr_test:
      - {eval_time: 29m, expr: *firing, exp_samples: []}
      - eval_time: 33m
        expr: *firing
        exp_samples: [{labels: '{alertname="GpuformHostsStayPending"}', value: 1}]

  - name: silence counts after two minutes, but not in a rollout
    interval: 1m
    input_series:
      - {series: 'gpuform_host_state{host="a",state="unreachable"}', values: 1x20}
      - {series: 'gpuform_host_state{host="b",state="unreachable"}', values: 1x20}
      - {series: 'gpuform_host_state{host="c",state="verified"}', values: 1x20}
      - {series: 'gpuform_host_last_heard_timestamp_seconds{host="a"}', values: 0x20}
      - {series: 'gpuform_host_last_heard_timestamp_seconds{host="b"}', values: 0x20}
      - {series: 'gpuform_host_last_heard_timestamp_seconds{host="c"}', values: 0+60x20}
      - {series: 'gpuform_host_in_rollout{host="b"}', values: 1x9 0x10}
    alert_rule_test:
      - {eval_time: 3m, alertname: GpuformAgentsSilent, exp_alerts: []}
      - eval_time: 10m
        alertname: GpuformAgentsSilent
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: 1 agent(s) do not answer
              description: &silent Drift there goes unseen. `gpuform status` says why.
      - eval_time: 15m
        alertname: GpuformAgentsSilent
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: 2 agent(s) do not answer, description: *silent}

  - name: the rest are quiet while all is well, and fire when it is not
    interval: 1m
    input_series:
      - {series: 'gpuform_hosts{state="failed"}', values: 0x40 2x40}
      - {series: 'gpuform_host_repair_trouble{host="a"}', values: 0x40 1x40}
      - {series: 'gpuform_host_repair_trouble{host="b"}', values: 0x40 1x40}
      - {series: 'gpuform_host_watch_trouble{host="a"}', values: 0x40 1x40}
      - {series: gpuform_webhook_waiting, values: 0x40 3x40}
      - {series: gpuform_store_failing, values: 0x40 1x40}
      - {series: 'up{job="gpuform"}', values: 1x40 0x40}
    promql_expr_test:
      - {eval_time: 40m, expr: ALERTS, exp_samples: []}
      - eval_time: 75m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="GpuformHostsFailed"}', value: 1}
          - {labels: '{alertname="GpuformRepairBackedOff"}', value: 1}
          - {labels: '{alertname="GpuformWatchIsLate"}', value: 1}
          - {labels: '{alertname="GpuformWebhookFails"}', value: 1}
          - {labels: '{alertname="GpuformHistoryIsNotStored"}', value: 1}
          - {labels: '{alertname="GpuformServeIsDown"}', value: 1}

  - name: healthy GPUs are quiet, and each fault has its rule
    interval: 1m
    input_series:
      - {series: 'gpuform_host_gpus{host="a"}', values: 8x20 7x30}
      - {series: 'gpuform_host_gpus_lost{host="a"}', values: 0x20 1x30}
      - {series: 'gpuform_host_gpus_fabric{host="a",state="ready"}', values: 8x20 6x30}
      - {series: 'gpuform_host_gpus_fabric{host="a",state="failed"}', values: _x21 1x30}
      - {series: 'gpuform_host_gpus_recovery{host="a",action="none"}', values: 8x20 6x30}
      - {series: 'gpuform_host_gpus_recovery{host="a",action="reset"}', values: _x21 1x30}
      - {series: 'gpuform_host_gpus_remap_failed{host="a"}', values: 0x20 1x30}
      - {series: 'gpuform_host_gpu_uncorrected_errors{host="a"}', values: 0x20 3x30}
      - {series: 'gpuform_host_gpu_fewest_nvlinks{host="a"}', values: 18x20 17x30}
      - {series: 'up{job="gpuform"}', values: 1x50}
    promql_expr_test:
      - {eval_time: 20m, expr: ALERTS, exp_samples: []}
      - eval_time: 40m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="GpuformGpuIsLost"}', value: 1}
          - {labels: '{alertname="GpuformGpuIsGone"}', value: 1}
          - {labels: '{alertname="GpuformFabricIsNotReady"}', value: 1}
          - {labels: '{alertname="GpuformGpuNeedsRecovery"}', value: 1}
          - {labels: '{alertname="GpuformGpuRemapFailed"}', value: 1}
          - {labels: '{alertname="GpuformGpuMemoryErrors"}', value: 1}
          - {labels: '{alertname="GpuformGpuLinksAreDown"}', value: 1}

  - name: a host with two signs of one fault counts once, and a fabric may take a scan to start
    interval: 1m
    input_series:
      - {series: 'gpuform_host_gpu_uncorrected_errors{host="a"}', values: 2x30}
      - {series: 'gpuform_host_gpus_remap_pending{host="a"}', values: 1x30}
      - {series: 'gpuform_host_gpus_remap_pending{host="b"}', values: 1x30}
      - {series: 'gpuform_host_gpu_fewest_peers{host="a"}', values: 7 0x30}
      - {series: 'gpuform_host_gpu_fewest_peers{host="b"}', values: 0x30}
      - {series: 'gpuform_host_gpus_fabric{host="a",state="in_progress"}', values: 8x11 stale}
    alert_rule_test:
      - {eval_time: 11m, alertname: GpuformFabricIsNotReady, exp_alerts: []}
      - eval_time: 20m
        alertname: GpuformGpuMemoryErrors
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: 2 host(s) have uncorrected GPU memory errors, or a row to replace
              description: Drain the host and reset the GPU. `gpuform doctor` says which.
      - eval_time: 20m
        alertname: GpuformGpuLinksAreDown
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: 1 host(s) have fewer NVLinks or peers than they had in the last day
              description: Work that spans GPUs is slower there, or fails.

  - name: a grave Xid fires for an hour and again when it recurs, and a program's own never does
    interval: 1m
    input_series:
      - {series: 'gpuform_host_xids{host="a",class="application",code="13"}', values: 1+5x130}
      - {series: 'gpuform_host_xids{host="a",class="reset",code="48"}', values: _x10 1x100 2x20}
      - {series: 'gpuform_host_xids{host="b",class="reset",code="48"}', values: _x10 1x121}
      - {series: 'up{job="gpuform"}', values: 1x130}
    alert_rule_test:
      - eval_time: 15m
        alertname: GpuformGraveXid
        exp_alerts:
          - exp_labels: &xid {severity: critical, class: reset, code: "48"}
            exp_annotations:
              summary: Xid 48, which calls for a reset, on 2 host(s)
              description: &doctor "`gpuform doctor` says which GPU, and what to do."
      - eval_time: 115m
        alertname: GpuformGraveXid
        exp_alerts:
          - exp_labels: *xid
            exp_annotations:
              summary: Xid 48, which calls for a reset, on 1 host(s)
              description: *doctor
    promql_expr_test:
      - {eval_time: 9m, expr: ALERTS, exp_samples: []}
      - {eval_time: 90m, expr: ALERTS, exp_samples: []}

  - name: two processes on one fleet raise each alert once, and one's own lost network raises none
    interval: 1m
    input_series:
      - {series: 'gpuform_drift_hosts{instance="1",breaks="true"}', values: 40x40}
      - {series: 'gpuform_drift_hosts{instance="2",breaks="true"}', values: 39x40}
      - {series: 'gpuform_host_state{instance="1",host="a",state="unreachable"}', values: 1x40}
      - {series: 'gpuform_host_state{instance="2",host="a",state="unreachable"}', values: 1x40}
      - {series: 'gpuform_host_state{instance="1",host="b",state="unreachable"}', values: 1x40}
      - {series: 'gpuform_host_state{instance="2",host="b",state="verified"}', values: 1x40}
      - {series: 'gpuform_host_gpus_lost{instance="1",host="b"}', values: 1x40}
      - {series: 'gpuform_host_gpus_lost{instance="2",host="b"}', values: 1x40}
      - {series: 'gpuform_host_xids{instance="1",host="b",class="reset",code="48"}', values: 1x40}
      - {series: 'gpuform_host_xids{instance="2",host="b",class="reset",code="48"}', values: 1x40}
      - {series: 'gpuform_inventory_failing{instance="1"}', values: 1x40}
      - {series: 'gpuform_inventory_failing{instance="2"}', values: 1x40}
      - {series: 'gpuform_store_failing{instance="1"}', values: 1x40}
      - {series: 'gpuform_store_failing{instance="2"}', values: 1x40}
      - {series: 'up{job="gpuform"}', values: 1x40}
    alert_rule_test:
      - eval_time: 20m
        alertname: GpuformAgentsSilent
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: 1 agent(s) do not answer, description: *silent}
      - eval_time: 20m
        alertname: GpuformGpuIsLost
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: 1 host(s) have a GPU that cannot be opened
              description: *doctor
    promql_expr_test:
      - eval_time: 20m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="GpuformDriftBreaksStack"}', value: 1}
          - {labels: '{alertname="GpuformAgentsSilent"}', value: 1}
          - {labels: '{alertname="GpuformGpuIsLost"}', value: 1}
          - {labels: '{alertname="GpuformGraveXid"}', value: 1}
          - {labels: '{alertname="GpuformInventoryIsNotFollowed"}', value: 1}
          - {labels: '{alertname="GpuformHistoryIsNotStored"}', value: 1}

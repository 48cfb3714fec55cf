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

rule_files: [../../examples/cluster/alerts.yml]
tests:
  - name: A suspect fires at once, and ends when it is no longer listed.
    interval: 1m
    input_series:
      - series: pingpong_monitor_suspect{name="gpu1 mlx5_0",code="loss",certain="yes"}
        values: _ 1 1 stale
      - series: pingpong_monitor_suspect{name="leaf1 to spine2",code="unreachable",certain="no"}
        values: _ 1 1 stale
    alert_rule_test:
      - {eval_time: 0m, alertname: RdmaPartFaulty}
      - eval_time: 1m
        alertname: RdmaPartFaulty
        exp_alerts:
          - exp_labels: {severity: critical, name: gpu1 mlx5_0, code: loss, certain: "yes"}
            exp_annotations: {summary: "gpu1 mlx5_0: loss"}
      - eval_time: 1m
        alertname: RdmaPartSuspected
        exp_alerts:
          - exp_labels: {severity: critical, name: leaf1 to spine2, code: unreachable, certain: "no"}
            exp_annotations:
              summary: "leaf1 to spine2, or another part that the monitor's log names: unreachable"
      - {eval_time: 3m, alertname: RdmaPartFaulty}

  - name: A reboot is no alert, and a host that stays away is only one.
    interval: 1m
    input_series:
      - {series: 'pingpong_monitor_host_up{host="gpu1"}', values: 0x20}
      - {series: 'pingpong_monitor_host_up{host="gpu2"}', values: 0x10 1x10}
      - {series: 'pingpong_monitor_host_up{host="gpu3"}', values: 1x20}
      - {series: 'pingpong_monitor_port_probed{host="gpu1",device="mlx5_0"}', values: 0x20}
      - {series: 'pingpong_monitor_port_probed{host="gpu2",device="mlx5_0"}', values: 0x10 1x10}
      - {series: 'pingpong_monitor_port_probed{host="gpu3",device="mlx5_0"}', values: 0x20}
    alert_rule_test:
      - {eval_time: 10m, alertname: RdmaHostNotMonitored}
      - eval_time: 16m
        alertname: RdmaHostNotMonitored
        exp_alerts:
          - exp_labels: {severity: warning, host: gpu1}
            exp_annotations: {summary: "The monitor's rank on gpu1 does not answer"}
      - eval_time: 16m
        alertname: RdmaPortNotMonitored
        exp_alerts:
          - exp_labels: {severity: warning, host: gpu3, device: mlx5_0}
            exp_annotations: {summary: No probes cross gpu3 mlx5_0}

  - name: A monitor whose time stands still is noticed.
    interval: 1m
    input_series:
      - {series: pingpong_monitor_timestamp_seconds, values: 0+60x10 600x10}
    alert_rule_test:
      - {eval_time: 10m, alertname: RdmaMonitorSilent}
      - eval_time: 18m
        alertname: RdmaMonitorSilent
        exp_alerts: &silent
          - exp_labels: {severity: warning}
            exp_annotations: {summary: The monitor of the RDMA fabric has stopped}

  - name: So is one that is gone.
    interval: 1m
    alert_rule_test:
      - {eval_time: 6m, alertname: RdmaMonitorSilent, exp_alerts: *silent}

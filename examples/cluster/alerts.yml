# Prometheus's alert rules for `ibv_pingpong mesh --monitor`. A scrape every 15 s is enough.
groups:
  - name: pingpong
    rules:
      # The monitor has already waited for the fault to last, so these two need no `for`.
      - alert: RdmaPartFaulty
        expr: pingpong_monitor_suspect{certain="yes"} == 1
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.name }}: {{ $labels.code }}"

      - alert: RdmaPartSuspected
        expr: pingpong_monitor_suspect{certain="no"} == 1
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.name }}, or another part that the monitor's log names: {{ $labels.code }}"

      # The others say that nobody is watching. They say nothing about the network.
      - alert: RdmaHostNotMonitored
        expr: pingpong_monitor_host_up == 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "The monitor's rank on {{ $labels.host }} does not answer"

      - alert: RdmaPortNotMonitored
        expr: >
          pingpong_monitor_port_probed == 0
          unless on (instance, host) pingpong_monitor_host_up == 0
          unless on (instance, host) pingpong_monitor_suspect
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "No probes cross {{ $labels.host }} {{ $labels.device }}"

      - alert: RdmaMonitorSilent
        expr: absent(pingpong_monitor_timestamp_seconds) or time() - pingpong_monitor_timestamp_seconds > 60
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: The monitor of the RDMA fabric has stopped

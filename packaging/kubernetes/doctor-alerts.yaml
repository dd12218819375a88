# Sample Prometheus rules for doctor-daemonset.yaml, or for `csi-shim doctor --prometheus` in
# node_exporter's textfile directory. The join needs one `instance` for both: the node's name.
groups:
  - name: csi-shim-doctor
    rules:
      - alert: VolumeFault
        expr: csi_shim_doctor_finding{severity="error"} > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.kind }} on {{ $labels.instance }}: pod {{ $labels.workload_namespace }}/{{ $labels.workload_pod }}, volume {{ $labels.volume }}"
      - alert: VolumeStuck
        expr: csi_shim_doctor_finding{severity="warning"} > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.kind }} on {{ $labels.instance }}: pod {{ $labels.workload_namespace }}/{{ $labels.workload_pod }}, volume {{ $labels.volume }}"
      - alert: VolumeDiskSaturated
        expr: csi_shim_volume_info * on (instance, device) group_left rate(node_disk_io_time_seconds_total[5m]) > 0.95
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "The disk of pod {{ $labels.workload_namespace }}/{{ $labels.workload_pod }}, {{ $labels.device }}, is always busy"
      - alert: DoctorIsSilent
        expr: time() - csi_shim_doctor_last_run_timestamp_seconds > 900
        labels: {severity: warning}
        annotations:
          summary: "Doctor has not reported from {{ $labels.instance }} for 15 minutes"
      - alert: DoctorIsGone
        expr: csi_shim_doctor_volumes offset 1h unless on (instance) csi_shim_doctor_volumes
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Doctor's metrics from {{ $labels.instance }} have stopped"

# Sample Prometheus rules for `csi-shim doctor --prometheus`, written to csi-shim.prom in
# node_exporter's textfile directory every few minutes.
groups:
  - name: csi-shim-doctor
    rules:
      - alert: VolumeFault
        expr: csi_shim_doctor_finding{severity="error"} > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.kind }} on {{ $labels.instance }}: pod {{ $labels.namespace }}/{{ $labels.pod }}, volume {{ $labels.volume }}"
      - alert: VolumeStuck
        expr: csi_shim_doctor_finding{severity="warning"} > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.kind }} on {{ $labels.instance }}: pod {{ $labels.namespace }}/{{ $labels.pod }}, volume {{ $labels.volume }}"
      - alert: VolumeDiskSaturated
        expr: csi_shim_volume_info * on (instance, device) group_left rate(node_disk_io_time_seconds_total[5m]) > 0.95
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "The disk of pod {{ $labels.namespace }}/{{ $labels.pod }}, {{ $labels.device }}, is always busy"
      - alert: DoctorIsSilent
        expr: time() - node_textfile_mtime_seconds{file=~".*csi-shim.prom"} > 900
        labels: {severity: warning}
        annotations:
          summary: "Doctor has not reported from {{ $labels.instance }} for 15 minutes"

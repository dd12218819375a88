# A comment
root: /var/lib/csi-shim
resync-period: "30s"
list: &a
  - 'it''s'
  - {key: "tab\t\u00e9", none: ~}
again: *a
text: |
  one
  two
---

# A comment
root: /var/lib/csi-shim
resync-period: "30s"
list: &a
  - 'it''s'
  - {key: "tabin: *a
text: |
  one
  two
---

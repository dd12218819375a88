user: me
key: "hunter2\n"
pem: |
  one
  two

mounts:
  - driver: loop
    volume: "0123"
    target: /srv/data
    fsType: xfs
    mountFlags: [noatime, "password=hunter2"]
    context: &a {key: hunter2}
    publishContext: *a
    accessMode: rwx
    block: false
    readOnly: yes
    fsGroup: 2000
    secrets: data.env
    controllerSecrets: /run/c.env
    endpoint: unix:/run/n.sock
    controllerEndpoint: c.sock
    attach: false
    verify: false

mounts: []

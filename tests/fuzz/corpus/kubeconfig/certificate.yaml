apiVersion: v1
kind: Config
current-context: node
contexts:
- name: node
  context:
    cluster: local
    user: node
clusters:
- name: local
  cluster:
    server: https://127.0.0.1:6443/
    certificate-authority: pki/ca.pem
    tls-server-name: kubernetes
    insecure-skip-tls-verify: false
users:
- name: node
  user:
    client-certificate: /etc/node.pem
    client-key-data: LS0tLS1CRUdJTiBLRVktLS0tLQpodW50ZXIyCg==

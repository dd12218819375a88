# Copy this to .github/workflows/, and the folder around it to .github/actions/csi-conformance.
name: Conformance
on: [push, pull_request]
permissions:
  contents: read
jobs:
  conformance:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - run: make bin/my-driver
      # From wherever you keep what `./dev portable` builds.
      - run: curl --fail --silent --show-error --location "$URL" | tar -xzf - -C "$RUNNER_TEMP"
        env:
          URL: ${{ vars.CSI_SHIM_TARBALL_URL }}
      - uses: ./.github/actions/csi-conformance
        with:
          csi-shim: ${{ runner.temp }}/csi-shim/csi-shim
          driver-command: bin/my-driver --endpoint "$CSI_ENDPOINT" --node-id ci
          arguments: |
            --timeout=30s
            --junit=conformance.xml

name: CSI conformance
description: Checks a CSI driver against the specification and the kernel. The job's summary gets the report.
inputs:
  driver-command:
    description: Starts the driver in the foreground. It listens on $CSI_ENDPOINT, and must see $CSI_WORK_DIR.
    required: true
  arguments:
    description: More words for `csi-shim conformance`, one a line.
    default: ""
  csi-shim:
    description: The command, such as that of an unpacked csi-shim-portable.tar.gz.
    default: csi-shim
runs:
  using: composite
  steps:
    - shell: bash
      run: '"$GITHUB_ACTION_PATH/run"'
      env:
        DRIVER_COMMAND: ${{ inputs.driver-command }}
        ARGUMENTS: ${{ inputs.arguments }}
        CSI_SHIM: ${{ inputs.csi-shim }}

"""The `ucx_doctor` command. Its modules are not an API: programs read its `--json`."""

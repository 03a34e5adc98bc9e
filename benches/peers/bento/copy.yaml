processor_resources:
  - label: job
    noop: {}

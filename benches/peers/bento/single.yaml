processor_resources:
  - label: job
    http: { url: "${HANDLER}", verb: POST }

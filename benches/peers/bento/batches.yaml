processor_resources:
  - label: job
    branch:
      request_map: 'root = {"id": batch_index(), "key": @kafka_key, "value": content().string()}'
      processors:
        - archive: { format: json_array }
        - http: { url: "${HANDLER}", verb: POST }
        - unarchive: { format: json_array }
      result_map: root = this.outputs.0.value

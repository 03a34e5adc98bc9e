processor_resources:
  - label: job
    processors:
      - schema_registry_decode:
          url: ${REGISTRY}
          avro_raw_json: true
          basic_auth: { enabled: true, username: ada, password: secret }
      - branch:
          request_map: 'root = {"id": batch_index(), "key": @kafka_key, "value": this}'
          processors:
            - archive: { format: json_array }
            - http: { url: "${HANDLER}", verb: POST }
            - unarchive: { format: json_array }
          result_map: root = this.outputs.0.value

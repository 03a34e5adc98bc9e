# Bento at least once, with no order within a key, which is its fastest. The processors are in the
# file that is given beside this one.
http: { enabled: false }
logger: { level: ERROR }
metrics: { none: {} }

input:
  kafka_franz:
    seed_brokers: ["${BROKERS}"]
    topics: ["${SOURCE}"]
    consumer_group: ${GROUP}
    checkpoint_limit: 20000
    batching: { count: 500, period: 10ms }

pipeline:
  threads: ${THREADS}
  processors:
    - resource: job

output:
  kafka_franz:
    seed_brokers: ["${BROKERS}"]
    topic: ${TARGET}
    key: ${! metadata("kafka_key") }
    compression: none
    max_in_flight: 32

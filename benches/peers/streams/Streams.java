import java.util.Properties;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.StreamsConfig;

/** Copies a topic with exactly_once_v2. Arguments: MODE BROKERS GROUP SOURCE TARGET. */
public final class Streams {
  private Streams() {}

  public static void main(String[] args) {
    Properties settings = new Properties();
    settings.put(StreamsConfig.BOOTSTRAP_SERVERS_CONFIG, args[1]);
    settings.put(StreamsConfig.APPLICATION_ID_CONFIG, args[2]);
    settings.put(StreamsConfig.PROCESSING_GUARANTEE_CONFIG, StreamsConfig.EXACTLY_ONCE_V2);
    settings.put(StreamsConfig.DEFAULT_KEY_SERDE_CLASS_CONFIG, Serdes.ByteArraySerde.class);
    settings.put(StreamsConfig.DEFAULT_VALUE_SERDE_CLASS_CONFIG, Serdes.ByteArraySerde.class);
    if (args[0].equals("latency")) {
      settings.put(StreamsConfig.COMMIT_INTERVAL_MS_CONFIG, 1);
      settings.put(StreamsConfig.POLL_MS_CONFIG, 1);
      settings.put(StreamsConfig.producerPrefix("linger.ms"), 0);
      settings.put(StreamsConfig.producerPrefix("retry.backoff.ms"), 5);
    } else if (args[0].equals("throughput")) {
      settings.put(StreamsConfig.producerPrefix("batch.size"), 262_144);
    }
    StreamsBuilder builder = new StreamsBuilder();
    builder.stream(args[3]).to(args[4]);
    new KafkaStreams(builder.build(), settings).start();
  }
}

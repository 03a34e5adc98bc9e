import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Map;
import java.util.Properties;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.ByteArraySerializer;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.connect.cli.ConnectStandalone;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.errors.LogAndContinueProcessingExceptionHandler;
import org.apache.kafka.streams.kstream.Consumed;
import org.springframework.context.annotation.AnnotationConfigApplicationContext;
import org.springframework.kafka.annotation.EnableKafka;
import org.springframework.kafka.annotation.KafkaListener;
import org.springframework.kafka.config.ConcurrentKafkaListenerContainerFactory;
import org.springframework.kafka.core.DefaultKafkaConsumerFactory;
import org.springframework.kafka.core.DefaultKafkaProducerFactory;
import org.springframework.kafka.core.KafkaAdmin;
import org.springframework.kafka.core.KafkaTemplate;
import org.springframework.kafka.listener.DeadLetterPublishingRecoverer;
import org.springframework.kafka.listener.DefaultErrorHandler;
import org.springframework.kafka.retrytopic.RetryTopicConfiguration;
import org.springframework.kafka.retrytopic.RetryTopicConfigurationBuilder;
import org.springframework.scheduling.concurrent.ThreadPoolTaskScheduler;
import org.springframework.util.backoff.FixedBackOff;

/** Lets a tool write a dead letter in its own format. Arguments: TOOL BROKERS GROUP SOURCE DEAD. */
@EnableKafka
public final class Writers {
  public static void main(String[] args) throws Exception {
    switch (args[0]) {
      case "streams" -> streams(args);
      case "connect" -> connect(args);
      default -> spring(args);
    }
  }

  private static void check(byte[] value) {
    if (new String(value, StandardCharsets.UTF_8).contains("bad")) {
      throw new IllegalStateException("not an order");
    }
  }

  @KafkaListener(topics = "${source}")
  public void handle(ConsumerRecord<byte[], byte[]> event) {
    check(event.value());
  }

  private static void spring(String[] args) {
    System.setProperty("source", args[3]);
    Map<String, Object> settings =
        Map.of(
            "bootstrap.servers", args[1],
            "group.id", args[2],
            "auto.offset.reset", "earliest",
            "key.deserializer", ByteArrayDeserializer.class,
            "value.deserializer", ByteArrayDeserializer.class,
            "key.serializer", ByteArraySerializer.class,
            "value.serializer", ByteArraySerializer.class);
    var template = new KafkaTemplate<byte[], byte[]>(new DefaultKafkaProducerFactory<>(settings));
    var factory = new ConcurrentKafkaListenerContainerFactory<byte[], byte[]>();
    factory.setConsumerFactory(new DefaultKafkaConsumerFactory<>(settings));
    var context = new AnnotationConfigApplicationContext();
    context.setClassLoader(Writers.class.getClassLoader());
    if (args[0].equals("spring-retry")) {
      var retries = RetryTopicConfigurationBuilder.newInstance().exponentialBackoff(100, 2, 400).maxAttempts(3);
      context.registerBean(KafkaAdmin.class, () -> new KafkaAdmin(settings));
      context.registerBean(ThreadPoolTaskScheduler.class);
      context.registerBean(RetryTopicConfiguration.class, () -> retries.autoCreateTopicsWith(3, (short) 1).create(template));
    } else {
      var recoverer = new DeadLetterPublishingRecoverer(template);
      factory.setCommonErrorHandler(new DefaultErrorHandler(recoverer, new FixedBackOff(0, 0)));
    }
    context.getBeanFactory().registerSingleton("kafkaListenerContainerFactory", factory);
    context.registerBean(Writers.class, Writers::new);
    context.refresh();
  }

  private static void streams(String[] args) {
    Properties settings = new Properties();
    settings.put("bootstrap.servers", args[1]);
    settings.put("application.id", args[2]);
    settings.put("errors.dead.letter.queue.topic.name", args[4]);
    settings.put("processing.exception.handler", LogAndContinueProcessingExceptionHandler.class);
    StreamsBuilder builder = new StreamsBuilder();
    builder.stream(args[3], Consumed.with(Serdes.ByteArray(), Serdes.ByteArray())).foreach((key, value) -> check(value));
    new KafkaStreams(builder.build(), settings).start();
  }

  private static void connect(String[] args) throws Exception {
    Path directory = Files.createTempDirectory("connect");
    String worker =
        """
        bootstrap.servers=%s
        listeners=http://127.0.0.1:0
        plugin.discovery=service_load
        offset.storage.file.filename=%s/offsets
        key.converter=org.apache.kafka.connect.storage.StringConverter
        value.converter=org.apache.kafka.connect.json.JsonConverter
        value.converter.schemas.enable=false
        """;
    String sink =
        """
        name=%s
        connector.class=Discard
        topics=%s
        errors.tolerance=all
        errors.deadletterqueue.topic.name=%s
        errors.deadletterqueue.context.headers.enable=true
        """;
    ConnectStandalone.main(
        new String[] {
          Files.writeString(directory.resolve("worker.properties"), worker.formatted(args[1], directory)).toString(),
          Files.writeString(directory.resolve("sink.properties"), sink.formatted(args[2], args[3], args[4])).toString()
        });
  }
}

import java.util.Map;
import java.util.Set;
import org.apache.kafka.common.errors.PolicyViolationException;
import org.apache.kafka.server.policy.CreateTopicPolicy;

/** Limits of the kinds that providers set. The start of a topic's name says which apply. */
public class ProviderPolicy implements CreateTopicPolicy {
  private static final Set<String> SERVERLESS =
      Set.of("cleanup.policy", "compression.type", "max.message.bytes", "retention.bytes", "retention.ms");

  @Override
  public void validate(RequestMetadata request) {
    String topic = request.topic();
    if (topic.startsWith("closed")) {
      throw new PolicyViolationException("Ask the platform team for topics.");
    }
    request.configs().forEach((name, value) -> {
      if (topic.startsWith("serverless") && !SERVERLESS.contains(name)) {
        throw new PolicyViolationException("You may not change " + name + " here.");
      }
      if (name.equals("max.message.bytes") && Long.parseLong(value) > 8388608) {
        throw new PolicyViolationException("That is too large.");
      }
      if (name.equals("segment.ms") && Long.parseLong(value) < 14400000) {
        throw new PolicyViolationException("That is too short.");
      }
    });
  }

  @Override
  public void configure(Map<String, ?> settings) {}

  @Override
  public void close() {}
}

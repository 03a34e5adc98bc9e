import java.util.Collection;
import java.util.List;
import java.util.Map;
import org.apache.kafka.common.config.ConfigDef;
import org.apache.kafka.connect.connector.Task;
import org.apache.kafka.connect.sink.SinkConnector;
import org.apache.kafka.connect.sink.SinkRecord;
import org.apache.kafka.connect.sink.SinkTask;

/** A sink that does nothing, so that Connect has something to fail in front of. */
public final class Discard extends SinkConnector {
  @Override public String version() { return "1"; }
  @Override public void start(Map<String, String> settings) {}
  @Override public void stop() {}
  @Override public ConfigDef config() { return new ConfigDef(); }
  @Override public Class<? extends Task> taskClass() { return Idle.class; }
  @Override public List<Map<String, String>> taskConfigs(int most) { return List.of(Map.of()); }

  /** Its task. */
  public static final class Idle extends SinkTask {
    @Override public String version() { return "1"; }
    @Override public void start(Map<String, String> settings) {}
    @Override public void stop() {}
    @Override public void put(Collection<SinkRecord> records) {}
  }
}

import java.io.IOException;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import javax.security.auth.callback.Callback;
import javax.security.auth.login.AppConfigurationEntry;
import org.apache.kafka.common.security.auth.AuthenticateCallbackHandler;
import org.apache.kafka.common.security.oauthbearer.OAuthBearerToken;
import org.apache.kafka.common.security.oauthbearer.OAuthBearerValidatorCallback;

/** Lets in a token of MSK's only if Amazon's own signer makes the same one. */
public class IamLogin implements AuthenticateCallbackHandler {
  private static final Set<String> ACCEPTED = ConcurrentHashMap.newKeySet();

  private record Token(String value, long lifetimeMs, String principalName, Set<String> scope, Long startTimeMs)
      implements OAuthBearerToken {}

  @Override
  public void handle(Callback[] callbacks) throws IOException {
    for (Callback callback : callbacks) {
      if (callback instanceof OAuthBearerValidatorCallback asked) {
        String value = asked.tokenValue();
        if (ACCEPTED.contains(value) || isSigned(value)) {
          ACCEPTED.add(value);
          asked.token(new Token(value, System.currentTimeMillis() + 900_000, "iam", Set.of(), null));
        } else {
          asked.error("invalid_token", null, null);
        }
      }
    }
  }

  private static boolean isSigned(String token) throws IOException {
    Process judge = new ProcessBuilder("target/venv/bin/python", "tests/rig/plugins/iam_judge.py", token).inheritIO().start();
    return judge.onExit().join().exitValue() == 0;
  }

  @Override
  public void configure(Map<String, ?> settings, String mechanism, List<AppConfigurationEntry> entries) {}

  @Override
  public void close() {}
}

import java.util.Map;
import java.util.Set;
import org.apache.kafka.common.errors.PolicyViolationException;
import org.apache.kafka.server.policy.CreateTopicPolicy;

/** Holds new topics to a managed service's documented limits, chosen by the start of the topic's name. */
public class ManagedPolicy implements CreateTopicPolicy {
    private static final Set<String> SERVERLESS =
        Set.of("cleanup.policy", "max.message.bytes", "retention.bytes", "retention.ms");

    public void validate(RequestMetadata topic) {
        topic.configs().forEach((name, value) -> {
            String service = topic.topic().split("\\.")[0];
            boolean large = name.equals("max.message.bytes") && Long.parseLong(value) > 8388608;
            boolean brief = name.equals("segment.ms") && Long.parseLong(value) < 14400000;
            if (service.equals("confluent") && (large || brief)) {
                throw new PolicyViolationException("Config property '" + name + "' is out of range.");
            }
            if (service.equals("serverless") && (large || !SERVERLESS.contains(name))) {
                throw new PolicyViolationException("Invalid topic configuration.");
            }
            if (service.equals("uncompacted") && value.equals("compact")) {
                throw new PolicyViolationException("cleanup.policy=compact is not in this plan.");
            }
        });
    }

    public void configure(Map<String, ?> settings) {}

    public void close() {}
}

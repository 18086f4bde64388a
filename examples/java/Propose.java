// Proposes one action with Apache's Java client, and prints its verdict.
//
//     java -cp 'kafka-clients.jar:slf4j-api.jar' Propose.java BROKER PREFIX SUBJECT JSON

import java.time.Duration;
import java.time.Instant;
import java.util.Map;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

public class Propose {
    public static void main(String[] args) throws Exception {
        String broker = args[0], prefix = args[1], subject = args[2], proposal = args[3];
        // Without read_committed a consumer also sees verdicts that the gate took back when it failed.
        Map<String, Object> reading = Map.of("bootstrap.servers", broker, "isolation.level", "read_committed");
        Map<String, Object> writing = Map.of("bootstrap.servers", broker);
        try (var consumer = new KafkaConsumer<>(reading, new StringDeserializer(), new StringDeserializer());
             var producer = new KafkaProducer<>(writing, new StringSerializer(), new StringSerializer())) {
            var partitions = consumer.partitionsFor(prefix + ".feedback").stream()
                .map(info -> new TopicPartition(info.topic(), info.partition())).toList();
            consumer.assign(partitions);
            consumer.endOffsets(partitions).forEach(consumer::seek); // Before sending, or the verdict could slip by.
            producer.send(new ProducerRecord<>(prefix + ".proposed", subject, proposal)).get();

            for (var giveUp = Instant.now().plusSeconds(60); Instant.now().isBefore(giveUp); ) {
                for (var record : consumer.poll(Duration.ofSeconds(1))) {
                    // A program with several proposals in flight for a subject must also compare the verdict's id.
                    if (subject.equals(record.key())) {
                        System.out.println(record.value());
                        return;
                    }
                }
            }
            throw new IllegalStateException("No verdict came. Do not act; ask again with the same id.");
        }
    }
}

import io.debezium.engine.DebeziumEngine;
import io.debezium.engine.format.Json;
import java.io.FileReader;
import java.util.Properties;

/** Runs Debezium with a file of properties, and prints each record's value on a line. A tombstone is `null`. */
public class Capture {
    public static void main(String[] arguments) throws Exception {
        var properties = new Properties();
        properties.load(new FileReader(arguments[0]));
        DebeziumEngine.create(Json.class)
                .using(properties)
                .using((success, message, error) -> {
                    System.err.println(message);
                    if (error != null) error.printStackTrace();
                    System.exit(success ? 0 : 1);
                })
                .notifying(record -> System.out.println(record.value()))
                .build()
                .run();
    }
}

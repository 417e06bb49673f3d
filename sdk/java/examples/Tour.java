import java.time.Duration;
import trefoil.Client;
import trefoil.Consumer;
import trefoil.ConsumerOptions;
import trefoil.DurableSettings;
import trefoil.Message;
import trefoil.Options;
import trefoil.Payload;
import trefoil.Producer;
import trefoil.StoredMessage;

/** Passes one live message and one durable one through the broker that the argument names. */
public class Tour {
  /** Runs the tour. */
  public static void main(String[] args) {
    String address = args.length > 0 ? args[0] : "127.0.0.1:7000";
    try (Client client = Client.connect(Options.of(address).withName("shop"))) {
      client.subscribe("plant/+/heat");
      client.declare("plant/press/heat");
      client.publish("plant/press/heat", Payload.of("71.5"));
      if (client.take() instanceof Message message) {
        System.out.println(message.topic() + ": " + message.payload().text());
      }

      client.createDurable("orders", DurableSettings.defaults());
      try (Producer producer = client.producer("orders")) {
        System.out.println("stored: " + producer.send(Payload.of("2 pumps").withKey("ada")).join());
      }
      try (Consumer consumer = client.consumer(ConsumerOptions.of("orders").inGroup("billing"))) {
        StoredMessage order = consumer.poll(Duration.ofSeconds(30)).orElseThrow();
        System.out.println("billed: " + order.payload().text());
        consumer.commit();
      }
    }
  }
}

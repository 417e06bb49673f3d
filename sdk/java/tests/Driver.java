import com.google.gson.Gson;
import com.google.gson.JsonElement;
import com.google.gson.JsonObject;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.io.UncheckedIOException;
import java.nio.charset.StandardCharsets;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.HexFormat;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.concurrent.CompletableFuture;
import trefoil.Client;
import trefoil.Consumer;
import trefoil.ConsumerOptions;
import trefoil.DurableSettings;
import trefoil.ErrorCode;
import trefoil.Event;
import trefoil.Keys;
import trefoil.Message;
import trefoil.Notice;
import trefoil.Options;
import trefoil.Payload;
import trefoil.Position;
import trefoil.Producer;
import trefoil.StoredMessage;
import trefoil.Subscription;
import trefoil.Topic;
import trefoil.TopicOption;
import trefoil.TrefoilException;

/** Does with the library what the shared scenarios ask for; see tests/interop/sdk/README.md. */
final class Driver {
  private static final Gson GSON = new Gson();
  private static final HexFormat HEX = HexFormat.of();
  private static final PrintStream OUT = new PrintStream(System.out, true, StandardCharsets.UTF_8);

  private final Map<String, Client> clients = new HashMap<>();
  private final Map<Client, Options> settings = new HashMap<>();
  private final Map<List<Object>, Producer> producers = new HashMap<>();
  private final Map<String, Consumer> consumers = new HashMap<>();

  public static void main(String[] args) throws IOException {
    Driver driver = new Driver();
    var in = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
    for (String line = in.readLine(); line != null; line = in.readLine()) {
      try {
        write(Map.of("ok", driver.serve(GSON.fromJson(line, JsonObject.class))));
      } catch (TrefoilException e) {
        write(Map.of("error", Map.of("code", e.code().name(), "text", e.getMessage())));
      } catch (UncheckedIOException e) {
        write(Map.of("error", Map.of("code", "IO", "text", e.getMessage())));
      }
    }
  }

  private Map<String, ?> serve(JsonObject request) {
    Client client = clients.get(text(request, "client"));
    Consumer consumer = consumers.get(text(request, "consumer"));
    String topic = text(request, "topic");
    switch (text(request, "op")) {
      case "connect" -> connect(request);
      case "close" -> client.close();
      case "create" -> client.create(topic);
      case "declare" -> declare(client, topic, request);
      case "delete" -> client.delete(topic);
      case "subscribe" -> client.subscribe(subscription(request));
      case "unsubscribe" -> client.unsubscribe(topic);
      case "publish" -> publish(client, topic, payloads(request));
      case "create_durable" -> client.createDurable(topic, durableSettings(request));
      case "watch" -> consumers.put(text(request, "consumer"), client.keys(topic).watch());
      case "join" -> consumers.put(
          text(request, "consumer"),
          client.consumer(
              ConsumerOptions.of(topic).inGroup(text(request, "group")).withManualCommits()));
      case "commit" -> consumer.commit();
      case "leave" -> consumer.close();
      case "describe" -> {
        return Map.of("text", client + " " + settings.get(client));
      }
      case "topics" -> {
        return Map.of("topics", client.topics().stream().map(Driver::describe).toList());
      }
      case "produce" -> {
        return Map.of("positions", produce(client, topic, payloads(request)));
      }
      case "put_key" -> {
        return Map.of("offset", put(client.keys(topic), request).offset());
      }
      case "get_key" -> {
        Optional<StoredMessage> found = client.keys(topic).get(HEX.parseHex(text(request, "key")));
        return Map.of("records", found.stream().map(Driver::describe).toList());
      }
      case "take" -> {
        return Map.of("records", take(consumer, request));
      }
      default -> throw new IllegalArgumentException("unknown request " + request);
    }
    return Map.of();
  }

  private void connect(JsonObject request) {
    String[] addresses = GSON.fromJson(request.get("addresses"), String[].class);
    Options options =
        Options.of(addresses)
            .withName(text(request, "name"))
            .withLogin(text(request, "user"), text(request, "password"));
    if (request.has("allow_plaintext_password")) {
      boolean allow = request.get("allow_plaintext_password").getAsBoolean();
      options = options.withAllowPlaintextPassword(allow);
    }
    if (request.has("tls_cert")) {
      Path key = Path.of(text(request, "tls_key"));
      options = options.withClientCertificate(Path.of(text(request, "tls_cert")), key);
    }
    if (request.has("tls_ca")) {
      options = options.withTls(Path.of(text(request, "tls_ca")));
    } else if (request.has("tls") && request.get("tls").getAsBoolean()) {
      options = options.withTls();
    }
    Client client = Client.connect(options);
    settings.put(client, options);
    clients.put(text(request, "client"), client);
    Thread relay = new Thread(() -> relay(client, text(request, "client")));
    relay.setDaemon(true);
    relay.start();
  }

  private static void declare(Client client, String topic, JsonObject request) {
    if (request.has("watch") && request.get("watch").getAsBoolean()) {
      client.declare(topic, TopicOption.WATCH_SUBSCRIBERS);
    } else {
      client.declare(topic);
    }
  }

  private static DurableSettings durableSettings(JsonObject request) {
    DurableSettings settings =
        DurableSettings.defaults().withPartitions(request.get("partitions").getAsInt());
    if (request.has("capture")) {
      settings = settings.withCapture(text(request, "capture"));
    }
    return request.has("compact") ? settings.withCompaction() : settings;
  }

  private static Position put(Keys keys, JsonObject request) {
    Payload value =
        request.has("data") ? Payload.of(HEX.parseHex(text(request, "data"))) : Payload.ofNull();
    Payload payload = value.withKey(HEX.parseHex(text(request, "key")));
    if (request.has("if_offset")) {
      return keys.putIfOffset(payload, request.get("if_offset").getAsLong());
    }
    return request.has("if_absent") ? keys.putIfAbsent(payload) : keys.put(payload);
  }

  private static Subscription subscription(JsonObject request) {
    Subscription subscription = Subscription.to(text(request, "topic"));
    if (request.has("key")) {
      subscription = subscription.withKey(HEX.parseHex(text(request, "key")));
    }
    return subscription.inGroup(text(request, "group"));
  }

  private static void publish(Client client, String topic, List<Payload> payloads) {
    if (payloads.size() == 1) {
      client.publish(topic, payloads.get(0));
    } else {
      payloads.forEach(payload -> client.send(topic, payload));
      client.flush();
    }
  }

  private List<?> produce(Client client, String topic, List<Payload> payloads) {
    Producer producer =
        producers.computeIfAbsent(List.of(client, topic), absent -> client.producer(topic));
    List<CompletableFuture<Position>> receipts = payloads.stream().map(producer::send).toList();
    producer.flush();
    return receipts.stream()
        .map(receipt -> receipt.getNow(null))
        .map(at -> List.of(at.partition(), at.offset()))
        .toList();
  }

  private static List<?> take(Consumer consumer, JsonObject request) {
    Duration wait = Duration.ofMillis(request.get("wait_ms").getAsLong());
    List<Map<String, Object>> records = new ArrayList<>();
    while (records.size() < request.get("max").getAsInt()) {
      Optional<StoredMessage> next = consumer.poll(wait);
      if (next.isEmpty()) {
        break;
      }
      records.add(describe(next.get()));
    }
    return records;
  }

  private static void relay(Client client, String name) {
    try {
      while (true) {
        Map<String, Object> line = new HashMap<>(describe(client.take()));
        line.put("client", name);
        write(line);
      }
    } catch (TrefoilException e) {
      write(Map.of("event", "ended", "client", name, "code", e.code(), "text", e.getMessage()));
    }
  }

  private static Map<String, ?> describe(Event event) {
    if (event instanceof Message message) {
      Map<String, Object> fields = describe(message.payload());
      fields.put("event", "message");
      fields.put("topic", message.topic());
      fields.put("publisher", message.publisher());
      fields.put("timestamp_ms", message.timestamp().toEpochMilli());
      return fields;
    } else if (event instanceof Notice notice) {
      return Map.of(
          "event", "notice",
          "kind", notice.kind().name(),
          "topic", notice.topic().id(),
          "missed", notice.missed(),
          "ends_subscription", notice.endsSubscription(),
          "subscribers", notice.topic().subscribers());
    } else if (event instanceof Event.ConnectionRestored restored) {
      return Map.of("event", "restored", "broker", restored.broker());
    }
    return Map.of("event", event instanceof Event.ConnectionLost ? "lost" : event.toString());
  }

  private static Map<String, Object> describe(StoredMessage message) {
    Map<String, Object> fields = describe(message.payload());
    fields.put("partition", message.position().partition());
    fields.put("offset", message.position().offset());
    fields.put("null", message.payload().isNull());
    message.topic().ifPresent(source -> fields.put("topic", source));
    return fields;
  }

  private static Map<String, ?> describe(Topic topic) {
    return Map.of(
        "id", topic.id(), "publisher", topic.publisher(), "subscribers", topic.subscribers());
  }

  private static Map<String, Object> describe(Payload payload) {
    Map<String, Object> fields = new HashMap<>();
    fields.put("data", HEX.formatHex(payload.data()));
    fields.put("key", HEX.formatHex(payload.key()));
    fields.put(
        "headers",
        payload.headers().stream().map(h -> List.of(h.name(), HEX.formatHex(h.value()))).toList());
    return fields;
  }

  private static List<Payload> payloads(JsonObject request) {
    List<Payload> payloads = new ArrayList<>();
    for (JsonElement each : request.getAsJsonArray("messages")) {
      JsonObject message = each.getAsJsonObject();
      Payload payload =
          Payload.of(HEX.parseHex(text(message, "data")))
              .withKey(HEX.parseHex(text(message, "key")));
      if (message.has("headers")) {
        for (String[] header : GSON.fromJson(message.get("headers"), String[][].class)) {
          payload = payload.withHeader(header[0], HEX.parseHex(header[1]));
        }
      }
      if (message.has("delay_ms")) {
        payload = payload.delayed(java.time.Duration.ofMillis(message.get("delay_ms").getAsLong()));
      }
      payloads.add(payload);
    }
    return payloads;
  }

  private static String text(JsonObject object, String field) {
    return object.has(field) ? object.get(field).getAsString() : "";
  }

  private static void write(Map<String, ?> line) {
    OUT.println(GSON.toJson(line));
  }
}

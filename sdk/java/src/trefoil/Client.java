package trefoil;

import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Optional;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import trefoil.Session.Retry;
import trefoil.bus.v1.Bus;

/**
 * A connection to a Trefoil network, which moves to another broker when its own is lost.
 *
 * <p>Any thread may use it. Calls block, and fail with a {@link TrefoilException}.
 */
public final class Client implements AutoCloseable {
  private final Options options;
  private final Dispatcher dispatcher;
  private final Session session;
  /** For each open producer and consumer, what ends it. */
  private final Set<Runnable> children = ConcurrentHashMap.newKeySet();

  private Client(Options options) {
    this.options = options;
    dispatcher = new Dispatcher(options);
    session = new Session(options, List.of(), dispatcher);
  }

  /** Connects to the first of these brokers or directories ({@code HOST:PORT}) that accepts. */
  public static Client connect(String... addresses) {
    return connect(Options.of(addresses));
  }

  /** Connects to the first address that accepts. Each is tried once. */
  public static Client connect(Options options) {
    Client client = new Client(options);
    client.session.start();
    return client;
  }

  /** The address of the broker that is in use, or was last. */
  public String broker() {
    return session.current().address;
  }

  /** The network's brokers, as last heard. */
  public List<String> brokers() {
    return session.brokers();
  }

  /** Creates a topic that only this client writes to, and that ends with it. */
  public Topic create(String topic, TopicOption... how) {
    return add(Bus.CommandType.CREATE_TOPICS, topic, how, Retry.NEVER);
  }

  /** Becomes a publisher of an open topic, and creates it if it is missing. */
  public Topic declare(String topic, TopicOption... how) {
    return add(Bus.CommandType.PUB_TOPICS, topic, how, Retry.ON_THE_NEXT_CONNECTION);
  }

  /** Stops being a publisher of an open topic. */
  public void undeclare(String topic) {
    run(Requests.command(Bus.CommandType.UNPUB_TOPICS, topic), Retry.ON_THE_NEXT_CONNECTION);
  }

  /** Creates a topic that is kept on disk. Repeating it with the same settings is harmless. */
  public Topic createDurable(String topic, DurableSettings settings) {
    Bus.Request.Builder request = Requests.of(Requests.stored(topic).setCreate(settings.wire));
    Bus.Response answer = session.call(request, Retry.ON_THE_NEXT_CONNECTION);
    return new Topic(answer.getStored().getDetails().getTopic());
  }

  /** Deletes a topic that this client owns, or a stored one. */
  public void delete(String topic) {
    run(Requests.command(Bus.CommandType.DELETE_TOPICS, topic), Retry.NEVER);
  }

  /** The network's topics, sorted by id. */
  public List<Topic> topics() {
    Bus.Command.Builder command = Bus.Command.newBuilder().setCmd(Bus.CommandType.GET_ALL_TOPICS);
    return run(command, Retry.ON_THE_NEXT_CONNECTION);
  }

  /** The topic with this id, or those that match this pattern. */
  public List<Topic> topics(String pattern) {
    return run(Requests.command(Bus.CommandType.GET_TOPICS, pattern), Retry.ON_THE_NEXT_CONNECTION);
  }

  /** Subscribes to a topic or a pattern. All that is published later comes to {@link #poll}. */
  public void subscribe(String topic) {
    subscribe(Subscription.to(topic));
  }

  /** Subscribes with a filter, in a group, or in another special way. */
  public void subscribe(Subscription subscription) {
    run(subscription.command.toBuilder(), Retry.ON_THE_NEXT_CONNECTION);
  }

  /** Ends the subscriptions with exactly this id or pattern, also those that await its return. */
  public void unsubscribe(String topic) {
    session.await(null, Deadline.after(options.callTimeout));
    boolean awaited = dispatcher.holdings.stopAwaiting(topic);
    try {
      run(Requests.command(Bus.CommandType.UNSUB_TOPICS, topic), Retry.ON_THE_NEXT_CONNECTION);
    } catch (TrefoilException e) {
      boolean absent =
          e.code() == ErrorCode.NOT_SUBSCRIBED || e.code() == ErrorCode.TOPIC_DOES_NOT_EXIST;
      if (!absent || !(dispatcher.holdings.stopAwaiting(topic) || awaited)) {
        throw e;
      }
    }
  }

  /** Publishes to a topic that was created or declared, and waits until the broker accepts it. */
  public void publish(String topic, Payload payload) {
    session.call(publication(topic, payload), Retry.NEVER);
  }

  /** Publishes without waiting for an answer, which is much faster. {@link #flush} confirms it. */
  public void send(String topic, Payload payload) {
    Bus.Request.Builder request = publication(topic, payload);
    Deadline deadline = Deadline.after(options.callTimeout);
    Connection connection = null;
    do {
      connection = session.await(connection, deadline);
      connection.awaitRoom(deadline);
    } while (!dispatcher.send(connection, request));
  }

  /** Waits until all that was sent is accepted. It throws the first failure since the last time. */
  public void flush() {
    if (dispatcher.hasUnconfirmed()) {
      long sent = dispatcher.sent();
      Bus.Request.Builder ping = Bus.Request.newBuilder().setPing(Bus.Ping.getDefaultInstance());
      session.call(ping, Retry.ON_THE_NEXT_CONNECTION);
      dispatcher.confirm(sent);
    }
    dispatcher.throwFailure();
  }

  /** The next event, if one comes in this time. After the last one it throws {@code CLOSED}. */
  public Optional<Event> poll(Duration timeout) {
    return dispatcher.inbox.take(Deadline.after(timeout));
  }

  /** The next event, however long it takes. After the last one it throws {@code CLOSED}. */
  public Event take() {
    return dispatcher.inbox.take(Deadline.never()).orElseThrow();
  }

  /** Opens a producer for a stored topic, on a connection of its own. */
  public Producer producer(String topic) {
    session.await(null, Deadline.after(options.callTimeout));
    return new Producer(options, session.nearestBrokers(), topic, children);
  }

  /** Opens a consumer of a stored topic, on a connection of its own. */
  public Consumer consumer(ConsumerOptions what) {
    session.await(null, Deadline.after(options.callTimeout));
    return new Consumer(options, session.nearestBrokers(), what, children);
  }

  /** A compacted topic as a store of keys and values. */
  public Keys keys(String topic) {
    return new Keys(this, session, topic);
  }

  /** Closes its producers and consumers, flushes, and leaves. It throws if something was lost. */
  @Override
  public void close() {
    List<Runnable> steps = new ArrayList<>(children);
    steps.add(this::flush);
    steps.add(session::close);
    TrefoilException first = null;
    for (Runnable step : steps) {
      try {
        step.run();
      } catch (TrefoilException e) {
        if (first == null) {
          first = e;
        } else {
          first.addSuppressed(e);
        }
      }
    }
    dispatcher.confirm(dispatcher.sent());
    if (first != null) {
      throw first;
    }
  }

  private Topic add(Bus.CommandType type, String topic, TopicOption[] how, Retry retry) {
    boolean watch = List.of(how).contains(TopicOption.WATCH_SUBSCRIBERS);
    return run(Requests.command(type, topic).setWatchSubscribers(watch), retry).stream()
        .findFirst()
        .orElseThrow(() -> new TrefoilException(ErrorCode.UNKNOWN, "the answer names no topic"));
  }

  private List<Topic> run(Bus.Command.Builder builder, Retry retry) {
    Bus.Command command = builder.build();
    Connection connection = session.current();
    connection.requireIf(command.hasKeyFilter(), "key-filter");
    connection.requireIf(!command.getGroup().isEmpty(), "groups");
    connection.requireIf(command.getWatchSubscribers(), "watch-subscribers");
    connection.requireIf(command.getFromOldest(), "memory");
    Connection.Answer remember =
        (answer, failure) -> {
          if (failure == null) {
            answer.getTopics().getTopicsList().forEach(t -> dispatcher.holdings.record(command, t));
          }
        };
    Bus.Topics touched = session.call(Requests.of(command), retry, remember).getTopics();
    return touched.getTopicsList().stream().map(Topic::new).toList();
  }

  private Bus.Request.Builder publication(String topic, Payload payload) {
    Requests.checkSize(payload, session.current());
    session.current().requireIf(payload.wire.hasHeaders(), "headers");
    Bus.PubData.Builder data =
        Bus.PubData.newBuilder()
            .setTopic(Bus.Topic.newBuilder().setId(topic))
            .setData(payload.wire.getData())
            .setKey(payload.wire.getKey());
    if (payload.wire.hasHeaders()) {
      data.setHeaders(payload.wire.getHeaders());
    }
    return Bus.Request.newBuilder().setData(data);
  }
}

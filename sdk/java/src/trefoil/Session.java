package trefoil;

import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ThreadLocalRandom;
import trefoil.bus.v1.Bus;

/** Keeps a client, a producer or a consumer connected to some broker. */
final class Session {
  private static final Duration TICK = Duration.ofMillis(100);
  private static final long FIRST_PAUSE_MS = 50;
  private static final long LONGEST_PAUSE_MS = 1000;

  private final Options options;
  private final Dialer dialer;
  private final Listener listener;
  /** The newest connection, which may be over or not yet restored. */
  private volatile Connection current;
  private boolean ready;
  private volatile TrefoilException ended;

  /** Whether a request is sent again when the connection breaks before its answer. */
  enum Retry {
    NEVER,
    ON_THE_NEXT_CONNECTION
  }

  /** What a session serves. Only {@code pushed} is called on the reading thread. */
  interface Listener {
    default void pushed(Connection from, Bus.Response frame) {}

    /** A call has begun to wait for its answer. */
    default void requested() {}

    /** There is a connection again. Calls wait until this returns. */
    default void reconnected(Connection connection) {
      tick(connection);
    }

    /** Time has passed. The connection may be over. */
    void tick(Connection connection);

    default void lost(TrefoilException reason) {}

    void ended(TrefoilException reason);
  }

  Session(Options options, List<String> brokers, Listener listener) {
    this.options = options;
    this.listener = listener;
    dialer = new Dialer(options, brokers);
  }

  /** Makes the first connection, with one try at each address. */
  void start() {
    connect();
    setReady(true);
    Connection.spawn("trefoil-session", this::supervise);
  }

  Connection current() {
    return current;
  }

  List<String> brokers() {
    return dialer.brokers();
  }

  /** The network's brokers, beginning with the one in use. */
  List<String> nearestBrokers() {
    List<String> all = new ArrayList<>(List.of(current.address));
    all.addAll(brokers());
    return all;
  }

  /** A connection that is not {@code spent}, as soon as there is one. */
  synchronized Connection await(Connection spent, Deadline deadline) {
    while (ended == null) {
      if (ready && current != spent) {
        return current;
      }
      if (!deadline.await(this)) {
        throw new TrefoilException(
            ErrorCode.TIMED_OUT, "the client is still reconnecting; this was not sent");
      }
    }
    throw ended.here();
  }

  /** Sends a request and waits for its answer, which {@code first} sees on the reading thread. */
  Bus.Response call(Bus.Request.Builder request, Retry retry, Connection.Answer first) {
    Deadline deadline = Deadline.after(options.callTimeout);
    for (Connection spent = null; ; ) {
      Connection connection = await(spent, deadline);
      spent = connection;
      connection.awaitRoom(deadline);
      CompletableFuture<Bus.Response> future = new CompletableFuture<>();
      Connection.Answer answer =
          (response, failure) -> {
            first.accept(response, failure);
            Connection.completing(future).accept(response, failure);
          };
      if (!connection.request(request, answer)) {
        continue;
      }
      listener.requested();
      try {
        return deadline.get(future);
      } catch (TrefoilException e) {
        if (retry == Retry.NEVER || e.code() != ErrorCode.CONNECTION_LOST) {
          throw e;
        }
      }
    }
  }

  Bus.Response call(Bus.Request.Builder request, Retry retry) {
    return call(request, retry, (response, failure) -> {});
  }

  void close() {
    if (end(TrefoilException.closed())) {
      current.close();
    }
  }

  private void connect() {
    Connection connection = new Connection(dialer.dial());
    current = connection;
    connection.start(
        options.timeout,
        frame -> {
          if (frame.hasBrokers()) {
            dialer.learn(frame.getBrokers().getBrokersList());
          } else {
            listener.pushed(connection, frame);
          }
        });
  }

  private void supervise() {
    try {
      while (ended == null) {
        if (!current.awaitEnd(Deadline.after(TICK))) {
          listener.tick(current);
        } else if (ended == null) {
          setReady(false);
          listener.lost(current.reason());
          reconnect();
        }
      }
    } finally {
      end(new TrefoilException(ErrorCode.CLOSED, "the connection's thread has failed"));
      // It may have been made while the session was being closed.
      current.close();
    }
  }

  private void reconnect() {
    Deadline giveUp = Deadline.after(options.giveUpAfter);
    TrefoilException failure = current.reason();
    for (long ms = FIRST_PAUSE_MS; !giveUp.hasPassed(); ms = Math.min(2 * ms, LONGEST_PAUSE_MS)) {
      // At random, so that the clients of a dead broker do not all arrive at once.
      if (!pause(Duration.ofMillis(ThreadLocalRandom.current().nextLong(ms / 2, ms)))) {
        return;
      }
      try {
        connect();
      } catch (TrefoilException e) {
        failure = e;
        if (e.code() == ErrorCode.NOT_ALLOWED) {
          end(e);
          return;
        }
        listener.tick(current);
        continue;
      }
      if (ended == null) {
        listener.reconnected(current);
        setReady(true);
      }
      return;
    }
    end(new TrefoilException(ErrorCode.CLOSED, "gave up: " + failure.getMessage()));
  }

  /** False if the session has ended. */
  private synchronized boolean pause(Duration time) {
    Deadline deadline = Deadline.after(time);
    while (ended == null && !deadline.hasPassed()) {
      deadline.await(this);
    }
    return ended == null;
  }

  private synchronized void setReady(boolean now) {
    ready = now;
    notifyAll();
  }

  private boolean end(TrefoilException reason) {
    synchronized (this) {
      if (ended != null) {
        return false;
      }
      ended = reason;
      notifyAll();
    }
    listener.ended(reason);
    return true;
  }
}

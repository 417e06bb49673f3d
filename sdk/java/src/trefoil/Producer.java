package trefoil;

import java.time.Duration;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Deque;
import java.util.List;
import java.util.Set;
import java.util.TreeSet;
import java.util.concurrent.CompletableFuture;
import trefoil.bus.v1.Bus;

/**
 * Writes to a stored topic in batches. A retry stores a message once and keeps its partition's
 * order, also across a change of broker. Any thread may use it.
 */
public final class Producer implements AutoCloseable {
  private static final long MAX_BUFFERED_BYTES = 16 << 20;

  private final Object lock = new Object();
  private final String topic;
  private final Duration timeout;
  private final Session session;
  private final Set<Runnable> siblings;
  private final Runnable closer = this::close;
  private final List<Lane> lanes = new ArrayList<>();
  /** The numbers of the batches whose futures are not complete. */
  private final TreeSet<Long> open = new TreeSet<>();
  private final Deque<Outcome> outcomes = new ArrayDeque<>();
  private boolean announcing;
  private long lastBatch;
  private long bufferedBytes;
  private final Bus.Partitioner partitioner;
  /** How many the topic is known to have. */
  private int partitions;
  private int turn;
  private long failed;
  private TrefoilException firstFailure;
  private TrefoilException ended;

  private record Outcome(Lane.Batch batch, TrefoilException failure) {}

  Producer(Options options, List<String> brokers, String topic, Set<Runnable> siblings) {
    this.topic = topic;
    this.siblings = siblings;
    timeout = options.callTimeout;
    session = new Session(options, brokers, new Listener());
    session.start();
    try {
      Bus.StoredRequest.Builder describe =
          Requests.stored(topic).setDescribe(Bus.Describe.getDefaultInstance());
      Bus.Response answer =
          session.call(Requests.of(describe), Session.Retry.ON_THE_NEXT_CONNECTION);
      Bus.TopicDetails details = answer.getStored().getDetails();
      partitioner = details.getTopic().getDurable().getPartitioner();
      synchronized (lock) {
        partitions = Math.max(1, details.getPartitionsCount());
      }
    } catch (TrefoilException e) {
      session.close();
      throw e;
    }
    siblings.add(closer);
  }

  /**
   * Queues a message, and waits only while 16 MiB are unacknowledged. The key chooses the
   * partition; messages without one take turns.
   *
   * <p>The future completes once a majority of the replicas has the message on disk. What is
   * chained to it may run on the library's threads, and so must not block.
   */
  public CompletableFuture<Position> send(Payload payload) {
    Requests.checkSize(payload, session.current());
    Deadline deadline = Deadline.after(timeout);
    CompletableFuture<Position> receipt = new CompletableFuture<>();
    synchronized (lock) {
      // When the topic grows, a key moves to its new partition only behind its earlier messages.
      while (ended == null
          && bufferedBytes >= (lanes.size() < partitions ? 1 : MAX_BUFFERED_BYTES)) {
        if (!deadline.await(lock)) {
          throw new TrefoilException(ErrorCode.TIMED_OUT, "the buffer is full; this was not sent");
        }
      }
      if (ended != null) {
        throw ended.here();
      }
      while (lanes.size() < partitions) {
        lanes.add(new Lane(lanes.size(), this::decided));
      }
      Lane lane = lanes.get(partitionOf(payload));
      Lane.Batch batch = lane.add(payload, session.current().maxDataBytes(), timeout);
      batch.receipts.add(receipt);
      bufferedBytes += Lane.charge(payload);
      if (batch.number == 0) {
        batch.number = ++lastBatch;
        open.add(batch.number);
        fill(lane, session.current());
      }
    }
    return receipt;
  }

  /** Waits for all that was sent. It throws if any message has failed since the last flush. */
  public void flush() {
    synchronized (lock) {
      long last = lastBatch;
      while (open.floor(last) != null) {
        // Every batch has a deadline of its own.
        Deadline.never().await(lock);
      }
      if (failed > 0) {
        String text = "%d messages failed; the first: ".formatted(failed);
        failed = 0;
        throw new TrefoilException(firstFailure.code(), text + firstFailure.getMessage());
      }
    }
  }

  /** Flushes, and ends the connection. */
  @Override
  public void close() {
    siblings.remove(closer);
    try {
      flush();
    } finally {
      session.close();
    }
  }

  private int partitionOf(Payload payload) {
    if (payload.wire.getKey().isEmpty()) {
      turn = (turn + 1) % lanes.size();
      return turn;
    }
    return (int) (Partitioners.hash(partitioner, payload.wire.getKey()) % lanes.size());
  }

  private void fill(Lane lane, Connection connection) {
    lane.fill(
        (batch, produce) ->
            connection.request(
                Requests.of(Requests.stored(topic).setProduce(produce)),
                (answer, failure) -> {
                  synchronized (lock) {
                    if (failure == null) {
                      int count = answer.getStored().getProduced().getPartitions();
                      partitions = Math.max(partitions, count);
                    }
                    lane.answered(batch, answer, failure);
                    fill(lane, connection);
                  }
                  announce();
                }));
  }

  private void decided(Lane.Batch batch, TrefoilException failure) {
    outcomes.add(new Outcome(batch, failure));
    bufferedBytes -= batch.bytes;
    if (failure != null) {
      firstFailure = failed == 0 ? failure : firstFailure;
      failed += batch.receipts.size();
    }
    lock.notifyAll();
  }

  /** Completes futures in order, and outside the lock, since the program's code runs with them. */
  private void announce() {
    while (true) {
      Outcome outcome;
      synchronized (lock) {
        if (announcing || outcomes.isEmpty()) {
          return;
        }
        announcing = true;
        outcome = outcomes.remove();
      }
      Lane.Batch batch = outcome.batch();
      for (int i = 0; i < batch.receipts.size(); i++) {
        CompletableFuture<Position> receipt = batch.receipts.get(i);
        if (outcome.failure() == null) {
          receipt.complete(new Position(batch.first.partition(), batch.first.offset() + i));
        } else {
          receipt.completeExceptionally(outcome.failure());
        }
      }
      synchronized (lock) {
        announcing = false;
        open.remove(batch.number);
        lock.notifyAll();
      }
    }
  }

  private final class Listener implements Session.Listener {
    @Override
    public void tick(Connection connection) {
      synchronized (lock) {
        for (Lane lane : lanes) {
          lane.expire();
          fill(lane, connection);
        }
      }
      announce();
    }

    @Override
    public void ended(TrefoilException reason) {
      synchronized (lock) {
        ended = reason;
        lanes.forEach(lane -> lane.abandon(reason));
        lock.notifyAll();
      }
      announce();
    }
  }
}

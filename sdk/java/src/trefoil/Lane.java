package trefoil;

import com.google.protobuf.ByteString;
import java.time.Duration;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Deque;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.function.BiConsumer;
import trefoil.bus.v1.Bus;

/**
 * One partition's batches, from the first message to the answer. Its producer's lock guards it.
 *
 * <p>A batch keeps its producer id and sequence through every retry, which makes a retry harmless.
 * It gets new ones only when the broker has shown that it can never be stored under the old.
 */
final class Lane {
  /** Batches under way. Further messages gather meanwhile, so nothing needs to linger. */
  private static final int WINDOW = 4;
  private static final int MAX_BATCH_BYTES = 256 << 10;
  private static final int MAX_BATCH_RECORDS = 4096;
  /** What a record is charged beyond its encoding: its framing, and its objects in memory. */
  private static final int RECORD_OVERHEAD_BYTES = 128;
  private static final Duration RETRY_PAUSE = Duration.ofMillis(100);

  private final int partition;
  private final Deque<Batch> batches = new ArrayDeque<>();
  private final BiConsumer<Batch, TrefoilException> decided;
  private ByteString producer = Dialer.randomId();
  private long nextSequence;
  /** After a failure nothing goes out until then, and until all that is under way is answered. */
  private Deadline retryAt;
  private String obstacle;

  /** Messages that are stored all or none. */
  static final class Batch {
    final List<CompletableFuture<Position>> receipts = new ArrayList<>();
    long number;
    long bytes;
    /** Where the first message is stored. */
    Position first;
    private final List<Bus.NewRecord> records = new ArrayList<>();
    private Deadline deadline;
    private long sequence = -1;
    private boolean wasSent;
    private boolean underWay;
    /** Every earlier batch was decided when this last went out. */
    private boolean wasOldest;
    private boolean isDecided;
  }

  /** Sends a batch. False if the connection is over. */
  interface Sender {
    boolean send(Batch batch, Bus.Produce.Builder produce);
  }

  /** {@code decided} is told of each batch once, with null if it is stored. */
  Lane(int partition, BiConsumer<Batch, TrefoilException> decided) {
    this.partition = partition;
    this.decided = decided;
  }

  static long charge(Payload payload) {
    return payload.wire.getSerializedSize() + RECORD_OVERHEAD_BYTES;
  }

  /** Gives the batch that now holds the message. */
  Batch add(Payload payload, long maxDataBytes, Duration timeout) {
    Batch batch = batches.peekLast();
    if (batch == null
        || batch.wasSent
        || batch.records.size() == MAX_BATCH_RECORDS
        || batch.bytes + charge(payload) > Math.min(MAX_BATCH_BYTES, maxDataBytes)) {
      batch = new Batch();
      batch.deadline = Deadline.after(timeout);
      batches.add(batch);
    }
    batch.records.add(payload.wire);
    batch.bytes += charge(payload);
    return batch;
  }

  /** Sends what the window allows. */
  void fill(Sender sender) {
    if (retryAt != null && (!retryAt.hasPassed() || window().stream().anyMatch(b -> b.underWay))) {
      return;
    }
    retryAt = null;
    for (Batch batch : window()) {
      if (batch.isDecided || batch.underWay) {
        continue;
      }
      batch.sequence = batch.sequence < 0 ? nextSequence++ : batch.sequence;
      Bus.Produce.Builder produce =
          Bus.Produce.newBuilder()
              .setPartition(partition)
              .setProducer(producer)
              .setSequence(batch.sequence)
              .addAllRecords(batch.records);
      try {
        if (!sender.send(batch, produce)) {
          return;
        }
        batch.wasSent = true;
        batch.underWay = true;
        batch.wasOldest = batch == batches.peek();
      } catch (TrefoilException tooLargeForThisBroker) {
        batch.wasSent = true;
        decide(batch, tooLargeForThisBroker);
      }
    }
  }

  void answered(Batch batch, Bus.Response answer, TrefoilException failure) {
    batch.underWay = false;
    if (batch.isDecided) {
      return;
    }
    if (failure == null) {
      batch.first = new Position(partition, answer.getStored().getProduced().getOffset());
      obstacle = null;
      decide(batch, null);
    } else if (failure.isTransient() || failure.code() == ErrorCode.OUT_OF_SEQUENCE) {
      retryAt = Deadline.after(RETRY_PAUSE);
      obstacle = failure.getMessage();
      // Its predecessor was refused or is forgotten, so nothing from here on is stored.
      if (failure.code() == ErrorCode.OUT_OF_SEQUENCE && batch.wasOldest) {
        startAfresh();
      }
    } else {
      decide(batch, failure);
    }
  }

  /** Gives up on what is overdue. */
  void expire() {
    if (batches.isEmpty() || !batches.peek().deadline.hasPassed()) {
      return;
    }
    String cause = obstacle == null ? "no broker has answered" : obstacle;
    // Whatever was sent behind it may be stored too, so it cannot go out again under a new id.
    while (!batches.isEmpty() && (batches.peek().wasSent || batches.peek().deadline.hasPassed())) {
      decideOldest(ErrorCode.TIMED_OUT, cause);
    }
    startAfresh();
  }

  void abandon(TrefoilException reason) {
    while (!batches.isEmpty()) {
      decideOldest(reason.code(), reason.getMessage());
    }
  }

  private void decideOldest(ErrorCode code, String cause) {
    Batch batch = batches.element();
    String fate = batch.wasSent ? "the message may be stored: " : "the message was not sent: ";
    decide(batch, new TrefoilException(code, fate + cause));
  }

  private List<Batch> window() {
    return batches.stream().limit(WINDOW).toList();
  }

  private void decide(Batch batch, TrefoilException failure) {
    batch.isDecided = true;
    decided.accept(batch, failure);
    // A decided batch stays until it is the oldest, to hold its place in the window.
    while (!batches.isEmpty() && batches.peek().isDecided) {
      batches.remove();
    }
  }

  private void startAfresh() {
    producer = Dialer.randomId();
    nextSequence = 0;
    batches.forEach(batch -> batch.sequence = -1);
  }
}

package trefoil;

import java.util.ArrayDeque;
import java.util.Deque;
import java.util.LinkedHashMap;
import java.util.Map;
import java.util.Optional;
import java.util.function.BooleanSupplier;
import trefoil.bus.v1.Bus;

/**
 * The events that wait for the program, within a bound.
 *
 * <p>From a quarter full, the reader waits, which slows the publishers. It reads on while a call
 * needs an answer that lies behind the messages; what then does not fit is counted and reported.
 */
final class Inbox {
  private static final int EVENT_OVERHEAD_BYTES = 256;
  private static final int MAX_SKIPPED_TOPICS = 4096;
  /** Kept for other events when messages have filled the buffer. */
  private static final int RESERVE_BYTES = 1 << 20;

  private final long maxBytes;
  private final Deque<Entry> entries = new ArrayDeque<>();
  private final Map<String, Long> skipped = new LinkedHashMap<>();
  private long bytes;
  private long dropped;
  // The latest large unread message. It is not held against those behind it.
  private Entry large;
  private TrefoilException ended;

  private record Entry(Event event, long bytes) {}

  Inbox(long maxBytes) {
    this.maxBytes = maxBytes;
  }

  synchronized void addMessage(Bus.SubData data, BooleanSupplier mustReadOn) {
    while (bytes > maxBytes / 4 && ended == null && !mustReadOn.getAsBoolean()) {
      Deadline.never().await(this);
    }
    String topic = data.getTopic().getId();
    if (bytesBesideLarge() < maxBytes) {
      append(new Message(data), data.getSerializedSize());
    } else if (skipped.size() < MAX_SKIPPED_TOPICS || skipped.containsKey(topic)) {
      skipped.merge(topic, 1L, Long::sum);
    } else {
      dropped++;
    }
  }

  synchronized void add(Event event) {
    long last = entries.isEmpty() ? 0 : entries.getLast().bytes();
    if (bytesBesideLarge() - last - RESERVE_BYTES < maxBytes) {
      append(event, 0);
    } else {
      dropped++;
    }
  }

  synchronized Optional<Event> take(Deadline deadline) {
    if (entries.isEmpty()) {
      reportLosses();
    }
    while (entries.isEmpty()) {
      if (ended != null) {
        throw ended.here();
      } else if (!deadline.await(this)) {
        return Optional.empty();
      }
    }
    Entry entry = entries.remove();
    bytes -= entry.bytes();
    if (entry == large) {
      large = null;
    }
    notifyAll();
    return Optional.of(entry.event());
  }

  /** Has a waiting reader look again at whether it must read on. */
  synchronized void wake() {
    notifyAll();
  }

  synchronized void end(TrefoilException reason) {
    ended = reason;
    notifyAll();
  }

  private long bytesBesideLarge() {
    return bytes - (large == null ? 0 : large.bytes());
  }

  private void append(Event event, long size) {
    reportLosses();
    push(event, size);
    notifyAll();
  }

  private void reportLosses() {
    skipped.forEach(
        (id, count) -> {
          Bus.Topic topic = Bus.Topic.newBuilder().setId(id).build();
          push(new Notice(Notice.about(topic, Bus.Notice.Kind.MISSED).setMissed(count).build()), 0);
        });
    skipped.clear();
    if (dropped > 0) {
      push(new Event.Overflow(dropped), 0);
      dropped = 0;
    }
  }

  private void push(Event event, long size) {
    entries.add(new Entry(event, size + EVENT_OVERHEAD_BYTES));
    bytes += size + EVENT_OVERHEAD_BYTES;
    if (size >= maxBytes / 4) {
      large = entries.getLast();
    }
  }
}

package trefoil;

import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Deque;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.stream.Collectors;
import trefoil.bus.v1.Bus;

/** What a consumer was pushed and has not handed out, and how far each partition has come. */
final class Backlog {
  private static final int WINDOW_RECORDS = 2048;
  private static final int WINDOW_BYTES = 4 << 20;

  private final Deque<Entry> entries = new ArrayDeque<>();
  private final Map<Integer, Progress> held = new HashMap<>();
  /** The credit that may be given. */
  private long freeRecords;
  private long freeBytes;
  /** Where the program is once it has dealt with the entry that it took last. */
  private Position inHand;
  private boolean lostProgress;

  /** A message or a gap, and where reading goes on after it. */
  record Entry(Position next, StoredMessage message, Bus.Gap gap) {
    int records() {
      return message == null ? 0 : 1;
    }

    int bytes() {
      return message == null ? 0 : message.payload().creditBytes();
    }
  }

  /** The offsets after all that was received, dealt with and committed; 0 while there is none. */
  private static final class Progress {
    long received;
    long handled;
    long committed;
  }

  void receive(Bus.Page page) {
    keepOnly(
        page.getNextList().stream().map(Bus.Position::getPartition).collect(Collectors.toSet()));
    for (Bus.Gap gap : page.getGapsList()) {
      add(new Entry(new Position(gap.getPartition(), gap.getEarliest()), null, gap));
    }
    for (Bus.Record wire : page.getRecordsList()) {
      Position next = new Position(wire.getPartition(), wire.getOffset() + 1);
      add(new Entry(next, new StoredMessage(wire), null));
    }
    for (Bus.Position next : page.getNextList()) {
      Progress progress = held.computeIfAbsent(next.getPartition(), partition -> new Progress());
      progress.received = Math.max(progress.received, next.getOffset());
    }
  }

  /** Forgets the other partitions. Their next holder reads on from the commits. */
  void keepOnly(Set<Integer> partitions) {
    if (partitions.containsAll(held.keySet())) {
      return;
    }
    if (inHand != null && !partitions.contains(inHand.partition())) {
      inHand = null;
      lostProgress = true;
    }
    lostProgress |= uncommitted().stream().anyMatch(at -> !partitions.contains(at.getPartition()));
    held.keySet().retainAll(partitions);
    entries.stream().filter(e -> !held.containsKey(e.next().partition())).forEach(this::release);
    entries.removeIf(entry -> !held.containsKey(entry.next().partition()));
  }

  /** The next entry, or null. */
  Entry take() {
    Entry entry = entries.poll();
    if (entry != null) {
      release(entry);
      inHand = entry.next();
    }
    return entry;
  }

  /** Counts the entry that was taken last as dealt with. */
  void finishInHand() {
    if (inHand != null && held.containsKey(inHand.partition())) {
      held.get(inHand.partition()).handled = inHand.offset();
    }
    inHand = null;
  }

  List<Bus.Position> uncommitted() {
    List<Bus.Position> positions = new ArrayList<>();
    held.forEach(
        (partition, progress) -> {
          if (progress.handled > progress.committed) {
            positions.add(new Position(partition, progress.handled).toWire());
          }
        });
    return positions;
  }

  void committed(List<Bus.Position> positions, List<Integer> refused) {
    lostProgress |= !refused.isEmpty();
    for (Bus.Position position : positions) {
      Progress progress = held.get(position.getPartition());
      if (progress != null) {
        progress.committed = Math.max(progress.committed, position.getOffset());
      }
    }
  }

  /** Whether, since the last call, a partition went away with handled messages uncommitted. */
  boolean takeLostProgress() {
    boolean lost = lostProgress;
    lostProgress = false;
    return lost;
  }

  /** Where a consumer in no group resumes. */
  List<Bus.Position> received() {
    return held.entrySet().stream()
        .map(entry -> new Position(entry.getKey(), entry.getValue().received).toWire())
        .toList();
  }

  /** A consumer that has just joined has no credit. */
  void resetCredit() {
    freeRecords = WINDOW_RECORDS - entries.stream().mapToLong(Entry::records).sum();
    freeBytes = WINDOW_BYTES - entries.stream().mapToLong(Entry::bytes).sum();
  }

  /** The credit to give now, or null while it is too little to be worth a frame. */
  Bus.Credit.Builder takeCredit() {
    if (freeRecords < WINDOW_RECORDS / 2 && freeBytes < WINDOW_BYTES / 2) {
      return null;
    }
    int records = (int) Math.max(0, freeRecords);
    int bytes = (int) Math.max(0, freeBytes);
    freeRecords -= records;
    freeBytes -= bytes;
    return Bus.Credit.newBuilder().setRecords(records).setBytes(bytes);
  }

  private void add(Entry entry) {
    Progress progress = held.get(entry.next().partition());
    // A group's new home reads on from the commits, and so may repeat what is here already.
    if (progress != null && entry.next().offset() <= progress.received) {
      release(entry);
    } else {
      entries.add(entry);
    }
  }

  private void release(Entry entry) {
    freeRecords += entry.records();
    freeBytes += entry.bytes();
  }
}

package trefoil;

import java.time.Instant;
import java.time.temporal.ChronoUnit;
import trefoil.bus.v1.Bus;

/** What a consumer reads, and how. It is immutable: each method gives a changed copy. */
public final class ConsumerOptions {
  final String topic;
  final Bus.Join join;
  final boolean manualCommits;

  private ConsumerOptions(String topic, Bus.Join.Builder join, boolean manualCommits) {
    this.topic = topic;
    this.join = join.build();
    this.manualCommits = manualCommits;
  }

  /** All partitions of a stored topic, from the oldest message, in no group. */
  public static ConsumerOptions of(String topic) {
    return new ConsumerOptions(topic, Bus.Join.newBuilder().setAllPartitions(true), false);
  }

  static ConsumerOptions watching(String topic) {
    return new ConsumerOptions(topic, of(topic).join.toBuilder().setWatch(true), false);
  }

  /** Shares the partitions with this group's other members, and resumes at its commits. */
  public ConsumerOptions inGroup(String group) {
    if (group.isEmpty()) {
      throw new IllegalArgumentException("a group's name must not be empty");
    }
    return new ConsumerOptions(topic, join.toBuilder().setGroup(group), manualCommits);
  }

  /** A new group, or a consumer in none, begins after the newest message. */
  public ConsumerOptions fromLatest() {
    return from(Bus.Start.newBuilder().setLatest(true));
  }

  /** A new group, or a consumer in none, begins at this offset of each partition. */
  public ConsumerOptions fromOffset(long offset) {
    if (offset < 0) {
      throw new IllegalArgumentException("the offset " + offset + " is negative");
    }
    return from(Bus.Start.newBuilder().setOffset(offset));
  }

  /** A new group, or a consumer in none, begins with what was stored at this time or later. */
  public ConsumerOptions fromTime(Instant time) {
    return from(Bus.Start.newBuilder().setTimestamp(ChronoUnit.NANOS.between(Instant.EPOCH, time)));
  }

  /** Only {@link Consumer#commit} commits. */
  public ConsumerOptions withManualCommits() {
    return new ConsumerOptions(topic, join.toBuilder(), true);
  }

  private ConsumerOptions from(Bus.Start.Builder start) {
    Bus.GroupSettings.Builder settings = Bus.GroupSettings.newBuilder().setStart(start);
    return new ConsumerOptions(topic, join.toBuilder().setSettings(settings), manualCommits);
  }
}

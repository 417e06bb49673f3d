package trefoil;

import java.time.Duration;
import trefoil.bus.v1.Bus;

/** How a durable topic is kept. It is immutable: each {@code with} method gives a changed copy. */
public final class DurableSettings {
  final Bus.DurableSettings wire;

  private DurableSettings(Bus.DurableSettings.Builder wire) {
    this.wire = wire.build();
  }

  /** Three partitions, kept for 30 days. */
  public static DurableSettings defaults() {
    return new DurableSettings(Bus.DurableSettings.newBuilder());
  }

  /** This many partitions. */
  public DurableSettings withPartitions(int count) {
    require(count > 0, "a topic needs at least 1 partition");
    return new DurableSettings(wire.toBuilder().setPartitions(count));
  }

  /** How long messages are kept. Zero is for ever. */
  public DurableSettings withRetention(Duration time) {
    require(time.isZero() || time.toMillis() > 0, "the retention must be zero or at least 1 ms");
    return new DurableSettings(wire.toBuilder().setRetentionMs(time.toMillis()));
  }

  /** How many bytes each partition keeps. Zero is no limit. */
  public DurableSettings withRetentionBytes(long bytes) {
    require(bytes >= 0, "the retention must not be negative");
    return new DurableSettings(wire.toBuilder().setRetentionBytes(bytes));
  }

  /** Only each key's last message is kept for sure, and for ever unless a retention is given. */
  public DurableSettings withCompaction() {
    return new DurableSettings(wire.toBuilder().setCompact(true));
  }

  /** It also keeps the messages of this id or pattern. */
  public DurableSettings withCapture(String source) {
    return new DurableSettings(wire.toBuilder().addCapture(source));
  }

  private static void require(boolean condition, String otherwise) {
    if (!condition) {
      throw new IllegalArgumentException(otherwise);
    }
  }
}

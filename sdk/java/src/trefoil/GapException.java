package trefoil;

import trefoil.bus.v1.Bus;

/** Retention has removed messages that a consumer had not read. The consumer stays usable. */
public final class GapException extends TrefoilException {
  private static final long serialVersionUID = 1;

  private final int partition;
  private final long asked;
  private final long earliest;

  GapException(Bus.Gap gap) {
    super(
        ErrorCode.GAP,
        "retention has removed offsets %d to %d of partition %d"
            .formatted(gap.getAsked(), gap.getEarliest() - 1, gap.getPartition()));
    partition = gap.getPartition();
    asked = gap.getAsked();
    earliest = gap.getEarliest();
  }

  /** The partition with the gap. */
  public int partition() {
    return partition;
  }

  /** The first offset that is missing. */
  public long asked() {
    return asked;
  }

  /** The offset at which reading goes on. */
  public long earliest() {
    return earliest;
  }
}

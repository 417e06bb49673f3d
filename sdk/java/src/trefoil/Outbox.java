package trefoil;

import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import trefoil.bus.v1.Bus;

/** The frames that wait to be written to one connection. */
final class Outbox {
  private static final int MAX_BYTES = 1 << 20;
  private static final byte[] HEARTBEAT =
      Bus.Request.newBuilder().setHeartbeat(Bus.Heartbeat.newBuilder()).build().toByteArray();

  private List<byte[]> frames = new ArrayList<>();
  private long bytes;
  private boolean closed;

  /** Never waits, so a caller whose frames have no other bound uses {@link #awaitRoom} first. */
  synchronized boolean add(byte[] frame) {
    if (closed) {
      return false;
    }
    if (frames.isEmpty()) {
      notifyAll();
    }
    frames.add(frame);
    bytes += frame.length;
    return true;
  }

  synchronized void awaitRoom(Deadline deadline) {
    while (bytes >= MAX_BYTES && !closed) {
      if (!deadline.await(this)) {
        throw new TrefoilException(
            ErrorCode.TIMED_OUT, "the broker is taking no more for now; this was not sent");
      }
    }
  }

  /** All that waits, or a heartbeat after a third of the timeout. Empty at the end. */
  synchronized List<byte[]> take(Duration timeout) {
    Deadline due = timeout.isZero() ? Deadline.never() : Deadline.after(timeout.dividedBy(3));
    while (frames.isEmpty() && !closed) {
      if (!due.await(this)) {
        return List.of(HEARTBEAT);
      }
    }
    final List<byte[]> taken = frames;
    frames = new ArrayList<>();
    bytes = 0;
    notifyAll();
    return taken;
  }

  synchronized boolean isClosed() {
    return closed;
  }

  synchronized void close() {
    closed = true;
    notifyAll();
  }
}

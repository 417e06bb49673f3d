package trefoil;

import java.time.Duration;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.TimeoutException;

/** A moment on the monotonic clock, and waiting until then. */
record Deadline(long nanos) {
  /** Stands for any longer time, so that sums cannot overflow. */
  private static final Duration LONGEST = Duration.ofDays(36_500);

  static Deadline after(Duration time) {
    Duration bounded = time.compareTo(LONGEST) > 0 ? LONGEST : time;
    return new Deadline(System.nanoTime() + (time.isNegative() ? 0 : bounded.toNanos()));
  }

  static Deadline never() {
    return after(LONGEST);
  }

  boolean hasPassed() {
    return remainingNanos() <= 0;
  }

  /** Waits once on a monitor that the caller holds. False if the time was already up. */
  boolean await(Object monitor) {
    long remaining = remainingNanos();
    try {
      TimeUnit.NANOSECONDS.timedWait(monitor, remaining);
    } catch (InterruptedException e) {
      throw interrupted();
    }
    return remaining > 0;
  }

  void sleep() {
    try {
      TimeUnit.NANOSECONDS.sleep(remainingNanos());
    } catch (InterruptedException e) {
      throw interrupted();
    }
  }

  /** The result of a future that fails only with a {@link TrefoilException}. */
  <T> T get(CompletableFuture<T> future) {
    try {
      return future.get(remainingNanos(), TimeUnit.NANOSECONDS);
    } catch (InterruptedException e) {
      throw interrupted();
    } catch (ExecutionException e) {
      throw ((TrefoilException) e.getCause()).here();
    } catch (TimeoutException e) {
      throw new TrefoilException(
          ErrorCode.TIMED_OUT, "the broker has not answered; the request may still take effect");
    }
  }

  private long remainingNanos() {
    return nanos - System.nanoTime();
  }

  private static TrefoilException interrupted() {
    Thread.currentThread().interrupt();
    return new TrefoilException(ErrorCode.INTERRUPTED, "the thread was interrupted");
  }
}
